import { afterAll } from "vitest";
import { stopSimulation } from "../../infra/testing/simulation/occupant.ts";

// The files of one worker share their modules, and the next may need the real clock.
afterAll(stopSimulation);
