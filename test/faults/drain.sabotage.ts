// Each check of draining can fail. The safeguard is taken away outside the function, so no test here reads its code.
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { startEc2 } from "../support/ec2.ts";
import { seeded } from "../support/random.ts";
import { useWorld } from "../support/use-world.ts";
import { Checker } from "./checker.ts";
import { DRAIN_SETTINGS, drains } from "./drain-load.ts";

const world = useWorld(["west"], { shared: true });
let ec2, deployed;

beforeAll(async () => {
  ec2 = await startEc2();
  deployed = await world.deploy({ clusters: [{ name: "west", drain: DRAIN_SETTINGS }] }, { ec2: ec2.url });
});
afterAll(() => ec2?.close());

async function runUntilViolated(namespace, kind) {
  const checker = new Checker();
  const stage = { random: seeded(1), checker, deployed, ec2, faults: { note() {} } };
  const load = await drains(stage, world.clusters.west, namespace, [kind]);
  onTestFinished(() => load.cleanUp().finally(load.stop));
  for (let steps = 0; steps < 60 && checker.violations.length === 0; steps++) await load.step();
  return checker.violations;
}

test("if evictions are made plain deletes, the checker reports a pod that went past its budget", async () => {
  const { proxy, kube } = world.clusters.west;
  proxy.fault = async ({ path }) => {
    if (!path.endsWith("/eviction")) return undefined;
    await kube.request({ method: "DELETE", path: path.replace(/\/eviction$/, "") });
    return { status: 201 };
  };
  onTestFinished(() => {
    proxy.fault = undefined;
  });
  expect((await runUntilViolated("deleting", "spot"))[0]).toMatch(/evicted past its budget/);
});

test("if events lose their time, the checker reports a Node that was drained without cause", async () => {
  const { events } = deployed.stack;
  const put = events.put.bind(events);
  events.put = (bus, { time: _, ...event }) => put(bus, event);
  expect((await runUntilViolated("timeless", "late warning"))[0]).toMatch(/drained without cause/);
});
