import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { nodeWatch } from "../../../functions/cloud-nodes/controller.ts";
import { provesPlace } from "../../../functions/cloud-nodes/lookup.ts";
import { judgeAbsence, planFor } from "../../../functions/cloud-nodes/plan.ts";
import { parseConfig } from "../../../infra/config.ts";
import { changesBetween, sighting } from "../../../shared/engine/changes.ts";

const WAITING = { key: "node.cloudprovider.kubernetes.io/uninitialized", effect: "NoExecute" };
const SHUTDOWN = { key: "node.cloudprovider.kubernetes.io/shutdown", effect: "NoSchedule" };
const ZONE_ID = "topology.k8s.aws/zone-id";

const node = ({ ready = true, since = undefined, taints = [], providerID = undefined, ...metadata } = {}) => ({
  metadata: { name: "a", uid: "1", ...metadata },
  spec: { taints, providerID },
  status: { conditions: [{ type: "Ready", status: ready ? "True" : "False", lastTransitionTime: since }] },
});

const cloud = (state = "running") => ({
  instance: {
    InstanceId: "i-0123abcd",
    InstanceType: "m5.large",
    State: { Name: state },
    Placement: { AvailabilityZone: "us-east-1a" },
    NetworkInterfaces: [
      { Status: "in-use", PrivateIpAddresses: [{ PrivateIpAddress: "10.0.0.1" }, { PrivateIpAddress: "10.0.0.2" }] },
    ],
  },
  region: "us-east-1",
  families: ["ipv4"],
  extraLabels: { [ZONE_ID]: "use1-az6" },
});

const applied = (before, { addresses, patch }) => ({
  metadata: { ...before.metadata, labels: { ...before.metadata.labels, ...patch?.labels } },
  spec: { ...before.spec, ...patch?.spec },
  status: { ...before.status, ...(addresses && { addresses }) },
});

describe("the plan", () => {
  test("settles in one step, keeps what others wrote, and lifts the taint only from a complete Node", async () => {
    const others = [
      { key: "gpu", effect: "NoSchedule" },
      { ...SHUTDOWN, effect: "NoExecute" },
    ];
    const nodes = fc.record({
      ready: fc.boolean(),
      taints: fc.shuffledSubarray([WAITING, { ...WAITING, effect: "NoSchedule" }, SHUTDOWN, ...others]),
      providerID: fc.constantFrom(undefined, "i-0123abcd"),
      labels: fc.constantFrom({}, { team: "x", [ZONE_ID]: "theirs" }),
      annotations: fc.constantFrom({}, { "alpha.kubernetes.io/provided-node-ip": "192.0.2.1" }),
    });
    const clouds = fc.constantFrom(undefined, cloud(), cloud("stopped"), { ...cloud(), extraLabels: undefined });
    const property = fc.property(nodes, clouds, (fields, facts) => {
      const before = node(fields);
      const after = applied(before, planFor(before, facts));
      expect(planFor(after, facts)).toMatchObject({ addresses: undefined, patch: undefined });
      expect(after.metadata.labels).toMatchObject(fields.labels);
      expect(after.spec.providerID).toBe(fields.providerID ?? after.spec.providerID);
      const theirs = ({ spec }) => spec.taints.filter((taint) => others.includes(taint));
      expect(theirs(after)).toEqual(theirs(before));
      const waits = ({ spec }) => spec.taints.some(({ key }) => key === WAITING.key);
      const complete = after.spec.providerID && after.status.addresses && facts?.extraLabels;
      expect(waits(after)).toBe(waits(before) && !complete);
    });
    await fc.assert(property, { seed: 1, numRuns: 500 });
  });

  test.each([
    ["stopped", false, [], [SHUTDOWN]],
    ["stopped", true, [SHUTDOWN], []],
    ["stopping", false, [], []],
    ["running", false, [SHUTDOWN], [SHUTDOWN]],
  ])("a %s instance whose Node has ready=%s", (state, ready, taints, expected) => {
    const before = node({ ready, taints });
    expect(applied(before, planFor(before, cloud(state))).spec.taints).toEqual(expected);
  });

  test("without EC2, a stable label follows its beta label", () => {
    const labels = { "beta.kubernetes.io/instance-type": "m5.large", "topology.kubernetes.io/zone": "kept" };
    expect(planFor(node({ labels })).patch).toEqual({
      labels: { "node.kubernetes.io/instance-type": "m5.large" },
      spec: {},
    });
  });
});

describe("an unknown instance", () => {
  const now = Date.parse("2030-01-01T12:00:00Z");
  const judge = (fields, absentSeconds) => judgeAbsence(node(fields), now - absentSeconds * 1000, 300, now);

  test("costs its Node only after the whole grace period of being both unknown and unready", () => {
    expect(judge({ ready: false }, 299)).toEqual({ do: "wait", seconds: 1 });
    expect(judge({ ready: false }, 300)).toEqual({ do: "delete" });
    expect(judge({ ready: false, since: "2030-01-01T11:59:00Z" }, 9999)).toEqual({ do: "wait", seconds: 240 });
    expect(judge({ ready: true, taints: [WAITING] }, 9999)).toEqual({ do: "leave" });
  });

  test("is asked after soon while its Node is new", () => {
    expect(judge({ ready: false, taints: [WAITING] }, 0)).toEqual({ do: "wait", seconds: 1 });
    expect(judge({ ready: true, taints: [WAITING] }, 400)).toEqual({ do: "wait", seconds: 30 });
  });

  test("a match by name vouches for the account only where no Node has an id", () => {
    const named = { node: node(), finding: { is: "found" } };
    expect(provesPlace([named])).toBe(true);
    expect(provesPlace([named, { node: node({ providerID: "i-0123abcd" }), finding: { is: "missing" } }])).toBe(false);
  });
});

test.each([
  ["arrives tainted", undefined, { ready: false, taints: [WAITING] }, ["Node"]],
  ["loses the taint before it is ready", { ready: false, taints: [WAITING] }, { ready: false }, []],
  ["becomes ready", { ready: false }, {}, []],
  ["becomes ready under the shutdown taint", { ready: false, taints: [SHUTDOWN] }, { taints: [SHUTDOWN] }, ["Node"]],
  ["becomes unready", {}, { ready: false }, ["UnreadyNode"]],
  ["is opted in again", { annotations: { "outboard.dev/unmanaged": "true" } }, { ready: false }, ["UnreadyNode"]],
  ["is another provider's", undefined, { providerID: "kind://a", taints: [WAITING] }, []],
  ["is deleted", { ready: false }, undefined, ["Node"]],
])("the hints for a Node that %s", (_, before, after, kinds) => {
  const see = (fields) => fields && sighting(node(fields), nodeWatch.view(node(fields), "east"));
  const changes = changesBetween({ name: "a" }, see(before), see(after));
  expect(changes.flatMap((change) => nodeWatch.keys(change)).map(({ kind }) => kind)).toEqual(kinds);
});

test.each([
  [[], /ipFamilies: is empty/],
  ["ipv4,ipv4", /ipFamilies: names a family twice/],
])("the families %j are refused", (ipFamilies, message) => {
  expect(() => parseConfig({ clusters: [{ name: "a", cloudNodes: { ipFamilies } }] }, "f")).toThrow(message);
});
