import { afterAll } from "vitest";
import { onSamples, stopSimulation } from "../../infra/testing/simulation/occupant.ts";
import { recordSamples } from "./samples.ts";

onSamples.add(recordSamples);

// The files of one worker share their modules, and the next may need the real clock.
afterAll(stopSimulation);
