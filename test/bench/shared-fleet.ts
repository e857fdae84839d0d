// A fleet that shares Services, for the multi-cluster benchmarks. It drives the released tree's world as it does ours.
import assert from "node:assert/strict";
import pMap from "p-map";
import { MULTI_CLUSTER_SERVICES, SERVICES, SLICES } from "../../functions/multi-cluster-service/resources.ts";
import { follow } from "../../infra/testing/follow.ts";
import { until } from "../../infra/testing/wait.ts";
import { NAMESPACES } from "../../shared/kube/resources.ts";
import { pause } from "../../shared/time.ts";
import { addressesOf, DISPATCHER, endpointsAt, SharedService } from "../support/shared-service.ts";

export const [IN_A_NAMESPACE, ENDPOINTS] = [200, 50];
const AT_ONCE = { concurrency: 8 };
const SLOWLY = { timeoutMs: 900_000, everyMs: 100 };
/** All that the functions ask for. Watches are left out, since they do not depend on the work. */
const REQUEST =
  /^apiserver_request_total\{.*resource="(?:services|endpointslices|multiclusterservices|events|namespaces|configmaps)".*verb="(GET|LIST|POST|PUT|PATCH|APPLY|DELETE)".*\} (\d+)$/;

export class SharedFleet {
  readonly world;
  readonly names: string[];
  deployed;
  /** The addresses of each copy, and when they came. */
  readonly copies = new Map();
  #stops = [];

  constructor(world, names: string[]) {
    this.world = world;
    this.names = names;
  }

  /** Runs `work` on a new deployment, whose hub is east. */
  static async run<T>(World, names: string[], work: (fleet: SharedFleet) => Promise<T>): Promise<T> {
    const fleet = new SharedFleet(await new World().start(names), names);
    try {
      const config = {
        clusters: names.map((name) => ({ name })),
        multiClusterService: { hub: "east", members: names },
      };
      fleet.deployed = await fleet.world.deploy(config, { direct: true });
      for (const name of names) fleet.#stops.push(await fleet.#follow(name));
      const result = await work(fleet);
      assert.deepEqual(fleet.deployed.problems, []);
      return result;
    } finally {
      for (const stop of fleet.#stops) stop();
      await fleet.world.stop();
    }
  }

  #follow(cluster: string) {
    return follow(this.world.clusters[cluster], SLICES, (type, { metadata, endpoints }) => {
      if (metadata.labels["endpointslice.kubernetes.io/managed-by"] !== DISPATCHER) return;
      const id = `${cluster}/${metadata.namespace}/${metadata.name}`;
      if (type === "DELETED") this.copies.delete(id);
      else this.copies.set(id, { addresses: addressesOf({ endpoints }), at: performance.now() });
    });
  }

  /** How long `work` takes, and what the functions use until they rest. It returns its own number of requests. */
  async cost(work: () => Promise<number | undefined>) {
    await this.deployed.idle();
    const before = await this.#totals();
    const started = performance.now();
    const own = (await work()) ?? 0;
    const seconds = (performance.now() - started) / 1000;
    await this.deployed.idle();
    const after = await this.#totals();
    const used = Object.fromEntries(Object.keys(after).map((key) => [key, after[key] - before[key]]));
    return { ...used, requests: used.requests - own, seconds };
  }

  /** Requests are by the API servers' own count, which includes refused writes and those that changed nothing. */
  async #totals() {
    const totals = { requests: 0, kubeWrites: 0 };
    for (const name of this.names) {
      for await (const line of await this.world.clusters[name].transport.stream({ method: "GET", path: "/metrics" })) {
        const [, verb, count = 0] = REQUEST.exec(line) ?? [];
        totals.requests += Number(count);
        if (verb !== "GET" && verb !== "LIST") totals.kubeWrites += Number(count);
      }
    }
    assert.ok(totals.kubeWrites > 0, "the API servers count requests");
    const calls = this.deployed.calls.filter(
      ({ caller, service }) => caller === "multi-cluster-service" && service === "dynamodb",
    );
    return {
      ...totals,
      tableCalls: calls.length,
      tableWrites: calls.filter(({ operation }) => /Put|Delete|Transact/.test(operation)).length,
      functionSeconds: this.deployed.stack.functions.get("multi-cluster-service").busyMs / 1000,
    };
  }

  /** Changes one slice of east's again and again, and times each until a watch on every other member shows it. */
  async changes(members: string[], samples: number, warmUp: number) {
    const namespace = `changes-${members.length}`;
    const api = await new SharedService(this.world, namespace).share(members, members);
    await api.putSlice("east", "a", []);
    const copies = () => members.slice(1).map((name) => this.copies.get(`${name}/${namespace}/east-a`));
    const change = async (i) => {
      const [address, started] = [`10.2.0.${i + 1}`, performance.now()];
      await api.kube().patch(SLICES, { ...api.ref, name: "a" }, { endpoints: endpointsAt([address]) });
      await until("it arrives", () => copies().every((copy) => copy?.addresses[0] === address), { everyMs: 10 });
      await pause(100);
      return Math.max(...copies().map(({ at }) => at)) - started;
    };
    const times = [];
    for (let i = 0; i < warmUp; i++) await change(i);
    const cost = await this.cost(async () => {
      for (let i = 0; i < samples; i++) times.push(await change(warmUp + i));
      return samples;
    });
    return { times, requests: cost.requests / samples, tableCalls: cost.tableCalls / samples };
  }

  /** Every cluster has a part of each Service's endpoints. */
  putSlices(namespace: string, round: number, verb: "create" | "replace") {
    const put = ([cluster, c, i]) => {
      const all = Array.from({ length: ENDPOINTS }, (_, n) => `10.${round}.${i}.${n + 1}`);
      return this.world.clusters[cluster].kube[verb](SLICES, {
        metadata: { namespace, name: `s${i}`, labels: { "kubernetes.io/service-name": `s${i}` } },
        addressType: "IPv4",
        ports: [{ name: "http", port: 8080 }],
        endpoints: endpointsAt(all.filter((_, n) => n % this.names.length === c)),
      });
    };
    const slices = Array.from({ length: IN_A_NAMESPACE }, (_, i) => this.names.map((cluster, c) => [cluster, c, i]));
    return pMap(slices.flat(), put, AT_ONCE);
  }

  arrival(round: number) {
    const count = () =>
      this.copies
        .values()
        .reduce((sum, { addresses }) => sum + (addresses[0]?.startsWith(`10.${round}.`) ? addresses.length : 0), 0);
    const wanted = IN_A_NAMESPACE * ENDPOINTS * (this.names.length - 1);
    return until("every endpoint has arrived", () => count() === wanted, SLOWLY);
  }

  /** Fills a new namespace with Services and slices, and gives the cost of sharing them all between all clusters. */
  async share(namespace: string, round: number) {
    const { kube } = this.world.clusters.east;
    const each = (kind, spec) =>
      pMap(
        Array(IN_A_NAMESPACE).keys(),
        (i) => kube.create(kind, { metadata: { namespace, name: `s${i}` }, spec }),
        AT_ONCE,
      );
    for (const name of this.names)
      await this.world.clusters[name].kube.create(NAMESPACES, { metadata: { name: namespace } });
    await this.putSlices(namespace, round, "create");
    await each(SERVICES, { ports: [{ name: "http", port: 80, targetPort: 8080 }] });
    const cost = await this.cost(async () => {
      await each(MULTI_CLUSTER_SERVICES, { types: ["CrossCluster"] });
      await this.arrival(round);
      return IN_A_NAMESPACE;
    });
    const objects = await kube.list(MULTI_CLUSTER_SERVICES, { namespace });
    const conditions = objects.flatMap(({ status }) => status.conditions.map((condition) => condition.status));
    assert.deepEqual(conditions, Array(2 * IN_A_NAMESPACE).fill("True"));
    return cost;
  }
}
