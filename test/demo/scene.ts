import type { Deployed } from "../../infra/testing/deployed.ts";
import type { DeployOptions, World } from "../../infra/testing/world.ts";

/** One deployment on the clusters east and west serves all scenes. The file does not list north. */
export interface Scene {
  title: string;
  /** Scenes play from the lowest up. */
  order: number;
  /** Adds its controller to the configuration, whose `clusters` are east and west, and starts what it needs. */
  prepare(stage: { world: World; config; options: DeployOptions; defer(stop: () => unknown): void }): unknown;
  /** Prints what happens, and throws if that is not what should. */
  play(stage: { world: World; deployed: Deployed; say(text: string): void }): Promise<void>;
}
