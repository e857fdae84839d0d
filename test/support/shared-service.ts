import { ScanCommand } from "@aws-sdk/client-dynamodb";
import { MULTI_CLUSTER_SERVICES, SERVICES, SLICES } from "../../functions/multi-cluster-service/resources.ts";
import { until } from "../../infra/testing/wait.ts";
import type { World } from "../../infra/testing/world.ts";
import { isAlreadyExists } from "../../shared/kube/errors.ts";
import { NAMESPACES, NODES, resource } from "../../shared/kube/resources.ts";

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

  async create(cluster: string, kind, { metadata = {}, ...body }) {
    const kube = this.kube(cluster);
    if (!(await kube.get(NAMESPACES, { name: this.ref.namespace }))) {
      await kube.create(NAMESPACES, { metadata: { name: this.ref.namespace } }).catch(unlessItExists);
    }
    return kube.create(kind, { metadata: { ...this.ref, ...metadata }, ...body });
  }

  /** Without a selector in `spec`, no controller makes slices for it. */
  createService({ metadata = {}, spec = {} } = {}, cluster = "east") {
    return this.create(cluster, SERVICES, { metadata, spec: { ports: PORTS, ...spec } });
  }

  createMcs(providers: string[], consumers: string[], spec = {}) {
    return this.create("east", MULTI_CLUSTER_SERVICES, {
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

  async events(reason?: string) {
    const events = await this.#world.clusters.east.events(this.ref.name);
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

  /** The addresses in each slice copy, by its name. */
  async copies(cluster: string) {
    const labelSelector = `kubernetes.io/service-name=${this.ref.name},endpointslice.kubernetes.io/managed-by=${DISPATCHER}`;
    const slices = await this.kube(cluster).list(SLICES, { namespace: this.ref.namespace, labelSelector });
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

  /** The keys of every item in the table that mentions the namespace. */
  async items() {
    const keys = [];
    let ExclusiveStartKey;
    do {
      const scan = new ScanCommand({ TableName: "outboard", ProjectionExpression: "pk, sk", ExclusiveStartKey });
      const page = await this.#world.dynamoDbClient.send(scan);
      keys.push(...page.Items.map(({ pk, sk }) => `${pk.S} ${sk.S}`));
      ExclusiveStartKey = page.LastEvaluatedKey;
    } while (ExclusiveStartKey);
    return keys.filter((key) => key.includes(` ${this.ref.namespace}/`));
  }
}

function lists(providers: string[], consumers: string[]) {
  const named = (names) => names.map((name) => ({ name }));
  return { providerClusters: named(providers), consumerClusters: named(consumers) };
}

/** The calls by which the MultiClusterService function changed the table. */
export function tableWrites(calls) {
  const writes = ["PutItem", "DeleteItem", "TransactWriteItems"];
  return calls.filter(({ caller, operation }) => caller === "multi-cluster-service" && writes.includes(operation));
}
