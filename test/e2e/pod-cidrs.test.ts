import { expect, test } from "vitest";
import { json, refusal } from "../../infra/local/call.ts";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { SERVICE_CIDRS } from "../../shared/kube/resources.ts";
import { addNodes, alone, cidrsOf, converged, join, names, removeNode, together } from "../support/ipam.ts";
import { seeded } from "../support/random.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east", "west"]);

test("two clusters churn over one range, with six allocators and every hint doubled and shuffled", async () => {
  const { east, west } = world.clusters;
  const random = seeded(1);
  const deliver = (_, send) => [0, 1].map(() => setTimeout(send, random.below(400)));
  const config = { ...together({ clusterCidrs: ["10.0.0.0/15", "fd00:10::/48"] }), concurrency: { podCidrs: 6 } };
  const deployed = await world.deploy(config, { deliver });
  // Without warm environments, the local stack would add allocators only slowly.
  await Promise.all(Array.from({ length: 6 }, () => deployed.stack.invoke("pod-cidrs", { Records: [] })));
  let mostAtOnce = 0;
  deployed.intercept = (call, forward) => {
    mostAtOnce = Math.max(mostAtOnce, deployed.stack.functions.get("pod-cidrs").busy.size);
    return forward(call);
  };
  await Promise.all(
    [east, west].map(async (cluster) => {
      await addNodes(cluster, names("a", 100));
      await Promise.all(names("a", 50).map((name) => removeNode(cluster, name)));
      await addNodes(cluster, [...names("a", 25), ...names("b", 75)]);
    }),
  );
  expect(await converged(deployed.table, "prod", [east, west])).toBe(300);
  expect(mostAtOnce).toBeGreaterThanOrEqual(4);
  expect(await cidrsOf(east, "b-0")).toEqual([
    expect.stringMatching(/^10\..*\/24$/),
    expect.stringMatching(/^fd00:10:.*\/64$/),
  ]);

  await deployed.idle(1000);
  east.proxy.calls = [];
  await deployed.sweep();
  expect(east.proxy.writes).toEqual([]);
  expect(deployed.metric("RangeUsage", { Range: "prod 10.0.0.0/15" }).at(-1)).toBe(58.59);
  // A patch whose answer was not waited for, because its cluster had to yield, is in neither.
  expect(deployed.metric("TimeToCidr")).toHaveLength(deployed.total("CidrsAllocated"));
  expect(deployed.total("CidrsAllocated")).toBeGreaterThan(0);
  const { stdout } = await deployed.cli("cidrs");
  expect(stdout).toMatch(/prod +10\.0\.0\.0\/15 .* 300 of 512 \/24s +█{12}░{8} +58\.6%/);
  expect(stdout).toMatch(new RegExp(`${await cidrsOf(west, "b-3")} +west +b-3`));
});

test("service ranges are left out: configured, a peer's, and a ServiceCIDR whose hint was lost", async () => {
  const { east, west } = world.clusters;
  await west.kube.create(SERVICE_CIDRS, { metadata: { name: "peer" }, spec: { cidrs: ["10.1.2.0/24"] } });
  const deployed = await world.deploy(together({ clusterCidrs: "10.1.0.0/16", serviceCidrs: "10.1.0.0/23" }));
  expect(await join(east, "a")).toEqual(["10.1.3.0/24"]);
  await deployed.idle();
  deployed.deliver = ({ detail }, send) => detail.kind === "Node" && send();
  await east.kube.create(SERVICE_CIDRS, { metadata: { name: "late" }, spec: { cidrs: ["10.1.4.128/28"] } });
  expect(await join(east, "b")).toEqual(["10.1.5.0/24"]);
});

test("lost replies, transaction conflicts and throttling cost no block", async () => {
  const { east } = world.clusters;
  const deployed = await world.deploy(alone({ clusterCidrs: "10.0.0.0/16" }));
  await join(east, "first");
  await deployed.idle();
  const cancelled = (Code) =>
    json({ __type: "TransactionCanceledException", CancellationReasons: [{ Code: "None" }, { Code }] }, 400);
  const faults = [
    () => cancelled("TransactionConflict"),
    () => cancelled("ThrottlingError"),
    (call) => refusal(call, "ThrottlingException", "slow down"),
    // Without its token, the SDK's retry fails its own condition, as a redelivery would.
    async (call, forward) => {
      const body = JSON.stringify({ ...call.input, ClientRequestToken: "lost" });
      await forward({ ...call, body, headers: { ...call.headers, "content-length": String(body.length) } });
      return refusal(call, "InternalServerError", "lost", 500);
    },
  ];
  deployed.intercept = (call, forward) =>
    ((call.operation === "TransactWriteItems" && faults.shift()) || ((same) => forward(same)))(call, forward);
  const kubeFaults = [
    () => kubeStatus(429, "TooManyRequests", { "retry-after": "1" }),
    (send) => send().then(() => "drop"),
  ];
  east.proxy.fault = ({ method }, send) => (method === "PATCH" ? kubeFaults.shift()?.(send) : undefined);

  expect(await join(east, "second")).toEqual(["10.0.1.0/24"]);
  await converged(deployed.table, "prod", [east]);
  await deployed.idle();
  expect([faults, kubeFaults]).toEqual([[], []]);
  expect(deployed.total("ApiThrottles", { Api: "DynamoDB" })).toBe(2);
  expect(deployed.metric("ApiThrottles", { Api: "Kubernetes" })).toEqual([1]);
  expect(deployed.metric("ApiRetries", { Api: "DynamoDB" }).length).toBeGreaterThan(0);
});
