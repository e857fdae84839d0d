import { packagePath } from "../../infra/root.ts";
import { World } from "../../infra/testing/index.ts";
import { importReleased, releasedTree } from "./released.ts";

/** The released tree and this one, for benchmarks that measure both in one run. */
export async function bothSides() {
  return [
    { side: "0.2", World: (await importReleased("infra/testing/world.ts")).World, root: releasedTree(), isOurs: false },
    { side: "now", World, root: packagePath(), isOurs: true },
  ];
}
