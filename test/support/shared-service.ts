import { MULTI_CLUSTER_SERVICES, SERVICES, SLICES } from "../../functions/multi-cluster-service/resources.ts";
import { SERVICE_EXPORTS, SERVICE_IMPORTS } from "../../functions/service-exports/resources.ts";
import { unpack } from "../../functions/service-sharing/store.ts";
import type { Cluster } from "../../infra/testing/cluster.ts";
import type { Deployed } from "../../infra/testing/deployed.ts";
import { follow } from "../../infra/testing/follow.ts";
import { until } from "../../infra/testing/wait.ts";
import type { World } from "../../infra/testing/world.ts";
import { isAlreadyExists } from "../../shared/kube/errors.ts";
import { NAMESPACES, NODES, pathOf, resource } from "../../shared/kube/resources.ts";
import { clock, pause } from "../../shared/time.ts";
import { itemsOf } from "./table.ts";

export const DISPATCHER = "endpointslice-dispatch-controller.karmada.io";
export const PODS = resource("v1", "Pod", "pods");
const PORTS = [{ name: "http", port: 80, targetPort: 8080 }];

export const endpointsAt = (addresses: string[]) =>
  addresses.map((address) => ({ addresses: [address], conditions: { ready: true } }));
export const addressesOf = (slice) => (slice.endpoints ?? []).flatMap(({ addresses }) => addresses).sort();

function unlessItExists(error) {
  if (!isAlreadyExists(error)) throw error;
}

/** One Service and its MultiClusterService, as an administrator of all clusters sees them. The hub is east. */
export class SharedService {
  readonly ref;
  readonly #world: World;

  constructor(world: World, namespace: string, name = "api") {
    this.#world = world;
    this.ref = { namespace, name };
  }

  kube(cluster = "east") {
    return this.#world.clusters[cluster].kube;
  }

  async createNamespace(...clusters: string[]) {
    const metadata = { name: this.ref.namespace };
    for (const kube of clusters.map((cluster) => this.kube(cluster))) {
      if (!(await kube.get(NAMESPACES, metadata))) await kube.create(NAMESPACES, { metadata }).catch(unlessItExists);
    }
  }

  async create(cluster: string, kind, { metadata = {}, ...body }) {
    await this.createNamespace(cluster);
    return this.kube(cluster).create(kind, { metadata: { ...this.ref, ...metadata }, ...body });
  }

  /** A merge patch by a field manager that is not Outboard's. */
  patchAs(fieldManager: string, cluster: string, kind, name: string, body) {
    const [path, contentType] = [pathOf(kind, { ...this.ref, name }), "application/merge-patch+json"];
    return this.kube(cluster).request({ method: "PATCH", path, query: { fieldManager }, body, contentType });
  }

  /** A controller in the member that patches the object whenever `isWrong` says so. Gives how often it has. */
  async fight(cluster: string, kind, name: string, isWrong, patch) {
    let rounds = 0;
    const stop = await follow(this.#world.clusters[cluster], kind, (type, object) => {
      if (type === "DELETED" || object.metadata.namespace !== this.ref.namespace || object.metadata.name !== name)
        return;
      if (isWrong(object))
        this.patchAs("rival", cluster, kind, name, patch).then(
          () => rounds++,
          () => {},
        );
    });
    return { stop, rounds: () => rounds };
  }

  /** In the simulation. It stays terminating until the function that this gives is called. */
  async terminateNamespace(cluster: string) {
    const [kube, ref] = [this.kube(cluster), { name: this.ref.namespace }];
    await this.createNamespace(cluster);
    const simulated = Object.assign(this.#world.clusters[cluster], { collectsGarbage: false });
    await kube.delete(NAMESPACES, ref);
    return () => simulated.server.collectGarbage();
  }

  /** Without a selector in `spec`, no controller makes slices for it. */
  createService({ metadata = {}, spec = {} } = {}, cluster = "east") {
    return this.create(cluster, SERVICES, { metadata, spec: { ports: PORTS, ...spec } });
  }

  createMcs(providers: string[], consumers: string[], spec = {}, metadata = {}) {
    return this.create("east", MULTI_CLUSTER_SERVICES, {
      metadata,
      spec: { types: ["CrossCluster"], ...lists(providers, consumers), ...spec },
    });
  }

  /** Creates both, and waits until every cluster has its Service. */
  async share(providers: string[], consumers: string[], service = {}) {
    await this.createService(service);
    await this.createMcs(providers, consumers);
    await this.applied();
    return this;
  }

  async move(providers: string[], consumers: string[]) {
    await this.kube().patch(MULTI_CLUSTER_SERVICES, this.ref, { spec: lists(providers, consumers) });
    await this.applied();
  }

  applied() {
    return until(`${this.ref.namespace}/${this.ref.name} is applied`, async () => {
      const { metadata, status } = await this.mcs();
      const condition = status?.conditions?.find(({ type }) => type === "ServiceApplied");
      return condition?.status === "True" && condition.observedGeneration === metadata.generation;
    });
  }

  mcs() {
    return this.kube().get(MULTI_CLUSTER_SERVICES, this.ref);
  }

  service(cluster: string) {
    return this.kube(cluster).get(SERVICES, this.ref);
  }

  deleteMcs() {
    return this.kube().delete(MULTI_CLUSTER_SERVICES, this.ref);
  }

  deleteService(cluster = "east") {
    return this.kube(cluster).delete(SERVICES, this.ref);
  }

  async condition(type: string) {
    return (await this.mcs()).status?.conditions?.find((condition) => condition.type === type);
  }

  async events(reason?: string, cluster = "east") {
    const events = await this.#world.clusters[cluster].events(this.ref.name);
    return events.filter(
      (each) => each.metadata.namespace === this.ref.namespace && (!reason || each.reason === reason),
    );
  }

  /** Creates or replaces a source slice. */
  async putSlice(cluster: string, name: string, addresses: string[], { labels = {}, ...fields } = {}) {
    const metadata = { ...this.ref, name, labels: { "kubernetes.io/service-name": this.ref.name, ...labels } };
    const slice = {
      metadata,
      addressType: "IPv4",
      ports: [{ name: "http", port: 8080 }],
      endpoints: endpointsAt(addresses),
      ...fields,
    };
    const exists = await this.slice(cluster, name);
    return exists ? this.kube(cluster).replace(SLICES, slice) : this.create(cluster, SLICES, slice);
  }

  slice(cluster: string, name: string) {
    return this.kube(cluster).get(SLICES, { ...this.ref, name });
  }

  deleteSlice(cluster: string, name: string) {
    return this.kube(cluster).delete(SLICES, { ...this.ref, name });
  }

  get copySelector() {
    return `kubernetes.io/service-name=${this.ref.name},endpointslice.kubernetes.io/managed-by=${DISPATCHER}`;
  }

  /** The addresses in each slice copy, by its name. */
  async copies(cluster: string) {
    const slices = await this.kube(cluster).list(SLICES, {
      namespace: this.ref.namespace,
      labelSelector: this.copySelector,
    });
    return Object.fromEntries(slices.map((slice) => [slice.metadata.name, addressesOf(slice)]));
  }

  async addresses(cluster: string) {
    return Object.values(await this.copies(cluster))
      .flat()
      .sort();
  }

  /** A pod with the label `app: <name>`, made ready as a kubelet would. */
  async runPod(cluster: string, name: string, podIP: string) {
    const kube = this.kube(cluster);
    await kube.create(NODES, { metadata: { name: "worker" } }).catch(unlessItExists);
    const spec = { nodeName: "worker", terminationGracePeriodSeconds: 0, containers: [{ name: "app", image: "app" }] };
    const { metadata } = await this.create(cluster, PODS, { metadata: { name, labels: { app: this.ref.name } }, spec });
    await this.setPodStatus(cluster, name, {
      phase: "Running",
      podIP,
      podIPs: [{ ip: podIP }],
      conditions: [{ type: "Ready", status: "True" }],
    });
    return metadata;
  }

  setPodStatus(cluster: string, name: string, status) {
    return this.kube(cluster).patch(PODS, { ...this.ref, name }, { status }, { subresource: "status" });
  }

  /** What the table remembers of it. */
  async record(partition = "mcs") {
    const { table } = this.#world.deployments.at(-1);
    const item = await table.get({ pk: `${partition}#services`, sk: `${this.ref.namespace}/${this.ref.name}` });
    return item && unpack(item.packed);
  }

  /** The keys of every item in the table that mentions the namespace. */
  async items() {
    const keys = (await itemsOf(this.#world)).map(({ pk, sk }) => `${pk} ${sk}`);
    return keys.filter((key) => new RegExp(`^(mcs|service-exports)#.*[ /]${this.ref.namespace}/`).test(key));
  }
}

function lists(providers: string[], consumers: string[]) {
  const named = (names) => names.map((name) => ({ name }));
  return { providerClusters: named(providers), consumerClusters: named(consumers) };
}

/** One Service that members export, as an administrator of all clusters sees it. */
export class ExportedService extends SharedService {
  /** Creates the Service and its export, and waits until the export is Ready. */
  async exportFrom(cluster: string, service = {}, { spec = undefined, metadata = {} } = {}) {
    await this.createService(service, cluster);
    await this.create(cluster, SERVICE_EXPORTS, { metadata, spec });
    await until(`${cluster} exports it`, async () => (await this.conditions(cluster)).Ready === "True Exported");
    return this;
  }

  /** Timestamps have whole seconds, so a later export has to wait for the next. */
  async age(cluster: string) {
    const { metadata } = await this.export(cluster);
    await pause(Date.parse(metadata.creationTimestamp) + 1000 - clock.now());
  }

  export(cluster: string) {
    return this.kube(cluster).get(SERVICE_EXPORTS, this.ref);
  }

  unexport(cluster: string) {
    return this.kube(cluster).delete(SERVICE_EXPORTS, this.ref);
  }

  import(cluster: string) {
    return this.kube(cluster).get(SERVICE_IMPORTS, this.ref);
  }

  derived(cluster: string) {
    return this.kube(cluster).get(SERVICES, { ...this.ref, name: `${this.ref.name}-clusterset` });
  }

  /** By type, as "True Exported". */
  async conditions(cluster: string, kind = SERVICE_EXPORTS) {
    const conditions = (await this.kube(cluster).get(kind, this.ref))?.status?.conditions ?? [];
    return Object.fromEntries(conditions.map(({ type, status, reason }) => [type, `${status} ${reason}`]));
  }

  async condition(type: string, cluster = "east") {
    return (await this.export(cluster)).status?.conditions?.find((condition) => condition.type === type);
  }

  get copySelector() {
    return `multicluster.kubernetes.io/service-name=${this.ref.name}`;
  }
}

/** An outage of the path to a cluster, which the test itself can still reach. */
export function cutOff({ proxy }: Cluster) {
  proxy.fault = () => "drop";
  proxy.cutWatches();
}

/** Undoes every fault, so that one test's failure is not the next one's too. */
export async function mend(world: World) {
  const deployed = world.deployments.at(-1);
  if (deployed) [deployed.deliver, deployed.intercept] = [];
  for (const cluster of Object.values(world.clusters)) (await cluster.start()).proxy.fault = undefined;
}

/** Makes changes of which no hint arrives. */
export async function unnoticed(deployed: Deployed, change: () => Promise<unknown>) {
  await deployed.idle(150);
  const dropped = Promise.withResolvers<void>();
  deployed.deliver = () => dropped.resolve();
  await change();
  await dropped.promise;
  await deployed.idle(150);
  deployed.deliver = undefined;
}

/** The keys that a sweep enqueues, and the writes that it makes to the clusters and to the controller's items. */
export async function workOfSweep(world: World) {
  const deployed = world.deployments.at(-1);
  await deployed.sweep();
  const proxies = Object.values(world.clusters).map(({ proxy }) => proxy);
  const [calls, writes] = [deployed.calls.length, proxies.map((proxy) => proxy.writes.length)];
  await deployed.sweep();
  const inputs = (...operations) =>
    deployed.calls.slice(calls).flatMap(({ operation, input }) => (operations.includes(operation) ? input : []));
  const hints = inputs("SendMessageBatch").flatMap(({ Entries }) =>
    Entries.map((each) => JSON.parse(each.MessageBody).detail),
  );
  return [
    ...hints.flatMap(({ kind, keys }) =>
      // A retry that an earlier test left pending may come due meanwhile. Every sweep has each consumer's addresses read.
      keys.flatMap(({ namespace, name, retry }) =>
        retry || ["Sweep", "Addresses"].includes(kind) ? [] : `${kind} ${namespace}/${name}`,
      ),
    ),
    ...inputs("PutItem", "DeleteItem")
      .map(({ Item, Key = Item }) => `${Key.pk.S ?? Key.pk} ${Key.sk.S ?? Key.sk}`)
      .filter((key) => /^(mcs|service-exports)#/.test(key)),
    ...proxies.flatMap((proxy, i) => proxy.writes.slice(writes[i]).map(({ method, path }) => `${method} ${path}`)),
  ];
}
