import assert from "node:assert/strict";
import pMap from "p-map";
import { MULTI_CLUSTER_SERVICES, SLICES } from "../../functions/multi-cluster-service/resources.ts";
import { follow } from "../../infra/testing/follow.ts";
import { until } from "../../infra/testing/wait.ts";
import { World } from "../../infra/testing/world.ts";
import { pause } from "../../shared/time.ts";
import { addressesOf, DISPATCHER, endpointsAt, SharedService, tableWrites } from "../support/shared-service.ts";
import { type Figure, median, percentile } from "./stats.ts";

const NAMES = ["east", "west", "lab"];
const [SERVICE_COUNT, ENDPOINTS] = [200, 50];
const [WARM_UP, SAMPLES] = [100, 100];

export default async function (): Promise<Figure[]> {
  const world = await new World().start(NAMES);
  const stops = [];
  try {
    const config = { clusters: NAMES.map((name) => ({ name })), multiClusterService: { hub: "east" } };
    const deployed = await world.deploy(config, { direct: true });
    // The addresses of each copy, and when they came.
    const copies = new Map();
    for (const name of NAMES) {
      const note = (type, { metadata, endpoints }) => {
        if (metadata.labels["endpointslice.kubernetes.io/managed-by"] !== DISPATCHER) return;
        const id = `${name}/${metadata.namespace}/${metadata.name}`;
        const addresses = addressesOf({ endpoints });
        if (type === "DELETED") copies.delete(id);
        else copies.set(id, { addresses, at: performance.now() });
      };
      stops.push(await follow(world.clusters[name], SLICES, note));
    }
    const figures = [...(await latency(world, copies)), ...(await fleet(world, deployed, copies))];
    assert.deepEqual(deployed.problems, []);
    return figures;
  } finally {
    for (const stop of stops) stop();
    await world.stop();
  }
}

/** From sending a change to the provider until a watch on the consumer shows it. */
async function latency(world, copies): Promise<Figure[]> {
  const api = await new SharedService(world, "latency").share(["west"], ["lab"]);
  await api.putSlice("west", "a", []);
  const times = [];
  for (let i = 0; i < WARM_UP + SAMPLES; i++) {
    const address = `10.2.0.${i + 1}`;
    const started = performance.now();
    await api.kube("west").patch(SLICES, { ...api.ref, name: "a" }, { endpoints: endpointsAt([address]) });
    const copy = () => copies.get("lab/latency/west-a");
    await until("the change arrives", () => copy()?.addresses[0] === address, { everyMs: 10 });
    if (i >= WARM_UP) times.push(copy().at - started);
    await pause(100);
  }
  return [
    { measure: "Slice change to consumer, median", value: median(times), unit: "ms", atMost: 100 },
    { measure: "Slice change to consumer, p99", value: percentile(times, 0.99), unit: "ms" },
  ];
}

/** Every cluster provides a third of each Service's endpoints, and consumes the rest. */
async function fleet(world, deployed, copies): Promise<Figure[]> {
  const services = Array.from({ length: SERVICE_COUNT }, (_, i) => new SharedService(world, "fleet", `s${i}`));
  const putSlices = (round) =>
    pMap(
      services.flatMap((service, i) => NAMES.map((cluster, c) => ({ service, cluster, i, c }))),
      ({ service, cluster, i, c }) => {
        const all = Array.from({ length: ENDPOINTS }, (_, n) => `10.${round}.${i}.${n + 1}`);
        return service.putSlice(
          cluster,
          service.ref.name,
          all.filter((_, n) => n % NAMES.length === c),
        );
      },
      { concurrency: 8 },
    );
  const arrived = (round) => () =>
    [...copies.values()].flatMap(({ addresses }) => addresses).filter((each) => each.startsWith(`10.${round}.`))
      .length ===
    SERVICE_COUNT * ENDPOINTS * (NAMES.length - 1);
  const seconds = async (work) => {
    const started = performance.now();
    await work();
    return (performance.now() - started) / 1000;
  };
  const slowly = { timeoutMs: 600_000, everyMs: 200 };

  await putSlices(10);
  await pMap(services, (service) => service.createService(), { concurrency: 8 });
  const shared = await seconds(async () => {
    await pMap(services, (service) => service.createMcs([], []), { concurrency: 8 });
    await until("every endpoint has arrived", arrived(10), slowly);
  });
  await deployed.idle();
  const objects = await world.clusters.east.kube.list(MULTI_CLUSTER_SERVICES, { namespace: "fleet" });
  const conditions = objects.flatMap(({ status }) => status.conditions.map((condition) => condition.status));
  assert.deepEqual(conditions, Array(2 * SERVICE_COUNT).fill("True"));

  const replaced = await seconds(async () => {
    await putSlices(11);
    await until("every change has arrived", arrived(11), slowly);
  });
  await deployed.idle();

  const writes = async () => tableWrites(deployed.calls).length + (await kubeWrites(world));
  const before = await writes();
  const swept = await seconds(() => deployed.sweep());
  const size = `${SERVICE_COUNT} Services of ${ENDPOINTS} endpoints over ${NAMES.length} clusters`;
  return [
    { measure: `${size}: share them all`, value: shared, unit: "s" },
    { measure: `${size}: replace every endpoint`, value: replaced, unit: "s" },
    { measure: `${size}: one sweep, with 0.4 s of quiet`, value: swept, unit: "s" },
    { measure: "Writes by that sweep", value: (await writes()) - before, unit: "writes", atMost: 0 },
  ];
}

/** By the API servers' own count, which includes writes that changed nothing. */
async function kubeWrites(world) {
  const write =
    /^apiserver_request_total\{.*resource="(services|endpointslices|multiclusterservices|events|namespaces)".*verb="(POST|PUT|PATCH|APPLY|DELETE)".*\} (\d+)$/;
  let total = 0;
  for (const name of NAMES) {
    const lines = await world.clusters[name].transport.stream({ method: "GET", path: "/metrics" });
    for await (const line of lines) total += Number(write.exec(line)?.[3] ?? 0);
  }
  assert.ok(total > 0, "the API servers count writes");
  return total;
}
