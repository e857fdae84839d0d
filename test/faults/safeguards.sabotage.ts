// npm run sabotage. Each check of the fault run can fail: with a safeguard cut out of the product,
// it reports what that guards against.
import { expect, onTestFinished, test } from "vitest";
import { loadConfig } from "../../infra/config.ts";
import { until } from "../../infra/testing/index.ts";
import { pause } from "../../shared/time.ts";
import { addNode, assertConverged, join, removeNode } from "../support/ipam.ts";
import { seeded } from "../support/random.ts";
import { wipeTable } from "../support/table.ts";
import { useWorld } from "../support/use-world.ts";
import { startPuppeteer, WIDGETS_FILE } from "../support/widgets.ts";
import { Checker } from "./checker.ts";
import { plainNodes } from "./churn.ts";
import { Ec2Model, REGION, ROUTE_TABLE } from "./ec2-model.ts";
import { exports } from "./exports.ts";
import { Faults } from "./faults.ts";
import { instances } from "./instances.ts";
import { CUTS, sabotage } from "./sabotage.ts";
import { widgets } from "./widgets.ts";

const world = useWorld(["west", "north"]);
const PATIENCE_MS = 120_000;

async function deploySabotaged(config, controller, cuts, { scale = 0, losesHints = true } = {}) {
  const clusters = config.clusters.map(({ name }) => world.clusters[name]);
  const checker = await new Checker().watch(clusters);
  onTestFinished(() => checker.stop());
  const model = new Ec2Model(checker);
  const beforeStart = (stack) => sabotage(stack, loadConfig(world.configure(config)), controller, cuts);
  const deployed = await world.deploy(config, { beforeStart, intercept: model.intercept });
  if (!losesHints) await deployed.idle(1500);
  const random = seeded(1);
  const faults = new Faults(random, scale, { losesHints });
  faults.start(deployed, clusters);
  return { world, deployed, checker, model, random, faults, clusters, sweeps: true };
}

async function firstViolation({ checker, deployed }, step) {
  for (
    let round = 1, deadline = Date.now() + PATIENCE_MS;
    checker.violations.length === 0 && Date.now() < deadline;
    round++
  )
    await step(round);
  await deployed.stop();
  return checker.violations[0];
}

const ALLOCATOR = {
  "the write condition": { nodes: { population: 40, perStep: 20, range: "10.0.0.0/16" } },
  "the patch's fence": { nodes: { population: 8, perStep: 4, range: "10.0.0.0/22" }, scale: 0, lateWrites: true },
  "the adoption gate": { nodes: { population: 40, perStep: 10, range: "10.0.0.0/16" }, wipes: true },
};

test.each(Object.entries(ALLOCATOR))(
  "without %s, CIDRs overlap",
  async (safeguard, { nodes, scale = 3, lateWrites, wipes }) => {
    const podCidrs = { network: "prod", clusterCidrs: nodes.range };
    const stage = await deploySabotaged(
      { clusters: ["west", "north"].map((name) => ({ name, podCidrs })) },
      "podCidrs",
      CUTS[safeguard],
      { scale },
    );
    for (const { proxy } of lateWrites ? stage.clusters : []) {
      proxy.fault = ({ body }, send) =>
        void (
          body.includes("podCIDR") &&
          pause(stage.random.below(5000))
            .then(send)
            .catch(() => {})
        );
    }
    const loads = stage.clusters.map((cluster) => plainNodes(stage, cluster, { ...nodes, hasty: true }));
    const violation = await firstViolation(stage, async (round) => {
      await Promise.all(loads.map((load) => load.step()));
      if (wipes && round % 3 === 0) await wipeTable(world);
    });
    expect(violation).toMatch(/overlaps/);
  },
);

test.each([
  ["the grace period", "cloudNodes", "unready, and unknown for most of the grace period", /wrongly deleted/],
  ["the proof that the instance was ever here", "cloudNodes", "in another account", /wrongly deleted/],
  ["the check of a route's range", "routes", "impostor", /foreign route/],
])("without %s, the checker says so", async (safeguard, controller, only, expected) => {
  const routes = only === "impostor" ? { routeTableIds: [ROUTE_TABLE] } : undefined;
  const west = {
    name: "west",
    region: REGION,
    podCidrs: { clusterCidrs: "10.0.0.0/16" },
    cloudNodes: { deleteGracePeriod: "2s" },
    nodeCache: {},
    routes,
  };
  const stage = await deploySabotaged({ clusters: [west] }, controller, CUTS[safeguard]);
  expect(
    await firstViolation(stage, instances(stage, stage.clusters[0], { routed: Boolean(routes), only }).step),
  ).toMatch(expected);
});

test("without the lease, two reconciles of a key run at once", async () => {
  const puppeteer = await startPuppeteer();
  onTestFinished(() => puppeteer.close());
  const config = { controllers: [WIDGETS_FILE], clusters: [{ name: "west", widgets: puppeteer.settings }] };
  const stage = await deploySabotaged(config, "widgets", CUTS["the lease"]);
  const load = await widgets({ ...stage, puppeteer }, stage.clusters[0], "unleased");
  expect(await firstViolation(stage, load.step)).toMatch(/two reconciles of .* ran at once/);
});

test("without the check of a slice's manager, a foreign slice is touched, and the imports are wrong", async () => {
  const config = { serviceExports: { members: ["west"] }, clusters: [{ name: "west" }] };
  const stage = await deploySabotaged(config, "serviceExports", CUTS["the check of a slice's manager"]);
  const load = await exports(stage, stage.clusters, "unchecked");
  expect(await firstViolation(stage, load.step)).toMatch(/a foreign slice in west/);
  // Nothing runs any more, so what the next step changes is never followed.
  await load.step();
  await expect(load.check()).rejects.toThrow(/in west/);
});

test("without the wake-up after a release, a run with no sweep does not converge, though a sweep would hide that", async () => {
  const config = { clusters: [{ name: "west", podCidrs: { network: "prod", clusterCidrs: "10.0.0.0/24" } }] };
  const cuts = CUTS["the wake-up after a release"];
  const { deployed, clusters } = await deploySabotaged(config, "podCidrs", cuts, { losesHints: false });
  await join(clusters[0], "first");
  await addNode(clusters[0], "second");
  await until("the range is found full", async () => (await deployed.stuck("podCidrs", "west")).length > 0);
  await deployed.idle();
  await removeNode(clusters[0], "first");
  await until("its block is released", () => deployed.total("CidrsReleased") > 0);
  await deployed.sweep();
  await expect(assertConverged(deployed.table, "prod", clusters)).rejects.toThrow();

  [deployed.deliver, deployed.intercept] = [];
  await deployed.sweep();
  await assertConverged(deployed.table, "prod", clusters);
});
