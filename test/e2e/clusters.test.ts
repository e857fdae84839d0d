import { expect, test } from "vitest";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east"]);

test("a cluster that stops answering is reported by name", async () => {
  const deployed = await world.deploy({ clusters: [{ name: "east" }] });
  await deployed.sweep();
  expect(deployed.metric("ClusterUnreachable")).toEqual([]);
  await world.clusters.east.stop();
  await deployed.sweep();
  expect(deployed.metric("ClusterUnreachable", { Cluster: "east" })).toEqual([1]);
});
