import assert from "node:assert/strict";
import { afterAll, afterEach, beforeAll } from "vitest";
import { World } from "../../infra/testing/index.ts";
import { disputedCalls } from "./iam.ts";
import { recordSamples } from "./samples.ts";

/** Its metrics count towards the run's coverage, whoever resets it. */
class RecordedWorld extends World {
  override reset() {
    recordSamples(this.deployments.flatMap(({ samples }) => samples));
    return super.reset();
  }
}

/**
 * One world for a test file, reset after each test. With `shared` it is reset only at the end, so that one
 * deployment can serve every test. A call that IAM denied fails the run, and so does one that the IAM simulator
 * judges otherwise than the local stack did.
 */
export function useWorld(clusters: string[], { shared = false, flags = {} } = {}) {
  const world = new RecordedWorld();
  const reset = async () => {
    const deployments = [...world.deployments];
    assert.deepEqual((await world.reset()).problems, []);
    for (const deployed of deployments) assert.deepEqual(await disputedCalls(deployed), []);
  };
  beforeAll(() => world.start(clusters, flags));
  if (!shared) afterEach(reset);
  afterAll(() => (shared ? reset() : Promise.resolve()).finally(() => world.stop()));
  return world;
}
