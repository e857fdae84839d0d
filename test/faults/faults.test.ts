import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { pause } from "../../shared/time.ts";
import { startEc2 } from "../support/ec2.ts";
import { nodesOf } from "../support/ec2-nodes.ts";
import { seeded } from "../support/random.ts";
import { wipeTable } from "../support/table.ts";
import { useWorld } from "../support/use-world.ts";
import { Checker } from "./checker.ts";
import { plainNodes } from "./churn.ts";
import { Faults } from "./faults.ts";
import { CLUSTERS, faultRun } from "./run.ts";

const world = useWorld(CLUSTERS);

/** For each safeguard: what is cut out of the allocator's bundle, and the trouble that it guards against. */
const SABOTAGE = {
  "the write condition": {
    edits: [[/\.\.\.write\d*\.expected===void 0\?\{ConditionExpression.*?\}\}/, ""]],
    nodes: { population: 40, perStep: 20, range: "10.0.0.0/16" },
  },
  "the patch's fence": {
    edits: [[/uid:node\d*\.uid,resourceVersion:node\d*\.version,/, ""]],
    nodes: { population: 8, perStep: 4, range: "10.0.0.0/22" },
    scale: 0,
    lateWrites: true,
  },
  "the adoption gate": {
    edits: [
      [/function isAdopted\(.*?\)\{/, "$&return true;"],
      [/function blockersOf\(.*?\)\{/, "$&return [];"],
    ],
    nodes: { population: 40, perStep: 10, range: "10.0.0.0/16" },
    wipes: true,
  },
};

test.each(Object.entries(SABOTAGE))(
  "without %s, the checker reports an overlap",
  async (_, { edits, nodes, scale = 3, lateWrites, wipes }) => {
    const clusters = [world.clusters.west, world.clusters.north];
    const beforeStart = ({ functions }) => {
      const file = join(functions.get("pod-cidrs").spec.dir, "index.cjs");
      for (const [pattern, replacement] of edits) {
        const code = readFileSync(file, "utf8");
        expect(pattern.test(code), `the bundle holds ${pattern}`).toBe(true);
        writeFileSync(file, code.replace(pattern, replacement));
      }
    };
    const podCidrs = { network: "prod", clusterCidrs: nodes.range };
    const deployed = await world.deploy(
      { clusters: clusters.map(({ name }) => ({ name, podCidrs })) },
      { beforeStart },
    );
    const checker = await new Checker().watch(clusters);
    const random = seeded(1);
    const faults = new Faults(random, scale);
    faults.start(deployed, clusters);
    for (const { proxy } of lateWrites ? clusters : []) {
      proxy.fault = ({ body }, send) =>
        void (
          body.includes("podCIDR") &&
          pause(random.below(5000))
            .then(send)
            .catch(() => {})
        );
    }
    const loads = clusters.map((cluster) => plainNodes({ random, checker }, cluster, { ...nodes, hasty: true }));
    for (let round = 1; round <= 100 && checker.violations.length === 0; round++) {
      await Promise.all(loads.map((load) => load.step()));
      if (wipes && round % 3 === 0) await wipeTable(world);
    }
    checker.stop();
    await deployed.stop();
    expect(checker.violations[0]).toMatch(/overlaps/);
  },
);

test("the checker reports a Node that goes unasked", async () => {
  const nodes = nodesOf(world.clusters.east);
  const checker = await new Checker().watch([world.clusters.east]);
  onTestFinished(() => checker.stop());
  await nodes.create("victim");
  await nodes.delete("victim");
  await expect.poll(() => checker.violations).toEqual(["Node east/victim was wrongly deleted"]);
});

test("a short fault run over every controller ends converged, with no violation", { timeout: 600_000 }, async () => {
  const ec2 = await startEc2();
  onTestFinished(() => ec2.close());
  const { allocations, faults } = await faultRun(world, ec2, 1, 400);
  expect(allocations).toBeGreaterThanOrEqual(400);
  expect(faults).toMatchObject({ "table wiped": 1, "watcher killed": 1, "API server restarted": 1 });
});
