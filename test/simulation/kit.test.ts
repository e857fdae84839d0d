import { expect, test } from "vitest";
import { awsError, simulate } from "../../infra/testing/simulation/index.ts";
import { CONFIG_MAPS } from "../../shared/kube/resources.ts";
import { pause } from "../../shared/time.ts";
import { addNode, addNodes, assertConverged, cidrsOf, names } from "../support/ipam.ts";
import { WIDGETS } from "../support/widgets.ts";

const ALLOCATOR = { clusters: [{ name: "east", podCidrs: { network: "prod", clusterCidrs: "10.0.0.0/16" } }] };
const PUPPET = {
  config: { clusters: [{ name: "east", puppet: {} }] },
  controllers: [new URL("../fixtures/controllers/puppet.ts", import.meta.url)],
};
const ref = { namespace: "default", name: "a" };
const addWidget = (sim) => sim.clusters.east.kube.create(WIDGETS, { metadata: ref, spec: {} });

test("Nodes get CIDRs, though the table loses its replies", async () => {
  const sim = await simulate({ config: ALLOCATOR });
  let lost = 0;
  sim.intercept = (call, forward) => {
    const output = forward(call);
    if (call.operation === "TransactWriteItems" && lost++ < 2) throw awsError("InternalServerError", "lost", 500);
    return output;
  };
  await addNodes(sim.clusters.east, names("n", 100));
  await sim.settle();
  expect(await assertConverged(sim.table, "prod", [sim.clusters.east])).toBe(100);
  expect([lost > 2, sim.total("CidrsAllocated"), sim.problems]).toEqual([true, 100, []]);
});

test("a pause holds, and so does a deployment that switches the controller to a dry run", async () => {
  const sim = await simulate({ config: ALLOCATOR });
  const { east } = sim.clusters;
  await sim.pause();
  await sim.run(10_000);
  await addNode(east, "a");
  await sim.run(60_000);
  expect(await cidrsOf(east, "a")).toBeUndefined();
  await sim.resume();
  await sim.until(() => cidrsOf(east, "a"));
  // An invocation that is under way finishes on the old version.
  await sim.settle();

  // An invocation that is under way finishes on the old version.
  await sim.settle();
  await sim.redeploy({ clusters: [{ name: "east", podCidrs: { ...ALLOCATOR.clusters[0].podCidrs, dryRun: true } }] });
  await addNode(east, "b");
  await sim.run(120_000);
  expect([await cidrsOf(east, "b"), sim.problems]).toEqual([undefined, []]);
});

test("a user's controller runs on virtual time, and makes its child", async () => {
  const sim = await simulate(PUPPET);
  const times = [];
  sim.shared.reconcile = async ({ metadata: { name } }, { apply }, { again }) => {
    await apply({ apiVersion: "v1", kind: "ConfigMap", metadata: { name }, data: { a: "b" } });
    times.push(sim.now);
    return again(3600);
  };
  await addWidget(sim);
  await sim.run(50 * 60_000);
  expect((await sim.clusters.east.kube.get(CONFIG_MAPS, ref)).data).toEqual({ a: "b" });
  const before = times.length;
  sim.deliver = () => {};
  await sim.until(() => times.length > before);
  expect(times.at(-1) - times[0]).toBeGreaterThanOrEqual(3600_000);
  expect(sim.problems).toEqual([]);
});

test("a killed invocation does nothing more, and its message comes back", async () => {
  const sim = await simulate(PUPPET);
  const steps = [];
  sim.shared.reconcile = async () => {
    steps.push("began");
    await pause(5000);
    steps.push("ended");
  };
  await addWidget(sim);
  await sim.until(() => steps.length > 0);
  sim.functions.get("puppet").kill();
  await sim.until(() => steps.includes("ended"));
  expect(steps).toEqual(["began", "began", "ended"]);
});

test("an unhandled rejection goes to its environment's listeners, and without any ends it", async () => {
  const sim = await simulate(PUPPET);
  const heard = [];
  sim.shared.reconcile = async () => {
    const [environment] = sim.functions.get("puppet").busy;
    environment.listeners.removeAllListeners();
    if (heard.length === 0) environment.listeners.on("unhandledRejection", ({ message }) => heard.push(message));
    void Promise.reject(new Error("careless"));
    await pause(100);
  };
  await addWidget(sim);
  await sim.until(() => heard.length > 0);
  expect([heard, sim.problems]).toEqual([["careless"], []]);
  sim.hint("puppet", "east", [{ kind: "Widget", ...ref }]);
  expect(await sim.until(() => sim.problems[0])).toBe("puppet: unhandledRejection: careless");
});
