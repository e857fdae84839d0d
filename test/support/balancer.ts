import { readFileSync } from "node:fs";
import { parseAllDocuments } from "yaml";
import { BALANCERS, PODS } from "../../functions/balancer/api.ts";
import { resourceOf } from "../../infra/cluster/manifests.ts";
import { packagePath } from "../../infra/root.ts";
import type { Cluster } from "../../infra/testing/cluster.ts";
import { NAMESPACES } from "../../shared/kube/resources.ts";
import { timestamp } from "../../shared/time.ts";

const API_VERSIONS = {
  Balancer: BALANCERS.apiVersion,
  ReplicationController: "v1",
  Widget: "example.com/v1",
  Gadget: "example.com/v1",
};
const containers = [{ name: "main", image: "example.invalid/none" }];

export const kind = (name: string) => resourceOf({ apiVersion: API_VERSIONS[name] ?? "apps/v1", kind: name });
export const priority = (...targetOrder) => ({ policyName: "priority", priorities: { targetOrder } });
export const proportional = (targetProportions) => ({ policyName: "proportional", proportions: { targetProportions } });

export function target(name: string, kindName = "Deployment", limits = {}) {
  return { name, scaleTargetRef: { apiVersion: kind(kindName).apiVersion, kind: kindName, name }, ...limits };
}

export function example(name: string) {
  return parseAllDocuments(readFileSync(packagePath("docs", "examples", name), "utf8")).map((each) => each.toJS());
}

/** A scalable custom resource that keeps its count somewhere other than `spec.replicas`. */
export function scalableCrd(name: string) {
  const { plural } = kind(name);
  const scale = { specReplicasPath: ".spec.size", statusReplicasPath: ".status.size", labelSelectorPath: ".spec.pods" };
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  return JSON.stringify({
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${plural}.example.com` },
    spec: {
      group: "example.com",
      scope: "Namespaced",
      names: { kind: name, plural },
      versions: [{ name: "v1", served: true, storage: true, schema, subresources: { scale } }],
    },
  });
}

/** One namespace of Balancers and workloads. A workload's pods have the labels `app=web` and `part=<its name>`. */
export class Shop {
  readonly cluster: Cluster;
  readonly namespace: string;

  constructor(cluster: Cluster, namespace: string) {
    this.cluster = cluster;
    this.namespace = namespace;
  }

  static async open(cluster: Cluster, namespace: string, ...deployments: string[]) {
    await cluster.kube.create(NAMESPACES, { metadata: { name: namespace } });
    const shop = new Shop(cluster, namespace);
    await Promise.all(deployments.map((name) => shop.workload(name)));
    return shop;
  }

  ref(name: string) {
    return { namespace: this.namespace, name };
  }

  create(kindName: string, name: string, spec: object, metadata = {}) {
    return this.cluster.kube.create(kind(kindName), { metadata: { ...this.ref(name), ...metadata }, spec });
  }

  workload(name: string, kindName = "Deployment", labels: object = { app: "web", part: name }) {
    const selector = kindName === "ReplicationController" ? labels : { matchLabels: labels };
    return this.create(kindName, name, {
      replicas: 0,
      selector,
      template: { metadata: { labels }, spec: { containers } },
    });
  }

  /** By default two replicas over the Deployments `a` and `b`, evenly. */
  balancer(spec = {}, { name = "web", ...metadata } = {}) {
    const defaults = { replicas: 2, selector: { matchLabels: { app: "web" } }, targets: [target("a"), target("b")] };
    return this.create("Balancer", name, { ...defaults, policy: proportional({ a: 1, b: 1 }), ...spec }, metadata);
  }

  edit(spec: object, name = "web", kindName = "Balancer") {
    return this.cluster.kube.patch(kind(kindName), this.ref(name), { spec });
  }

  kubectl(args: string[], input = "") {
    return this.cluster.kubectl(["--namespace", this.namespace, ...args], input);
  }

  apply(objects: object[]) {
    return this.kubectl(["apply", "-f", "-"], objects.map((each) => JSON.stringify(each)).join("\n"));
  }

  async size(name: string, kindName = "Deployment") {
    return (await this.cluster.kube.get(kind(kindName), this.ref(name), "scale")).spec.replicas ?? 0;
  }

  sizes(...names: string[]) {
    return Promise.all(names.map((name) => this.size(name)));
  }

  async status(name = "web") {
    return (await this.cluster.kube.get(BALANCERS, this.ref(name))).status;
  }

  async condition(type = "Balancing", name = "web") {
    return (await this.status(name))?.conditions?.find((each) => each.type === type);
  }

  async events(name = "web") {
    const events = await this.cluster.events(name);
    return events.filter(({ metadata }) => metadata.namespace === this.namespace);
  }

  pod(name: string, labels: object, metadata = {}) {
    return this.cluster.kube.create(PODS, {
      metadata: { ...this.ref(name), labels, ...metadata },
      spec: { containers },
    });
  }

  pods(labelSelector: string) {
    return this.cluster.kube.list(PODS, { namespace: this.namespace, labelSelector });
  }

  /** Does the kubelet's part for one pod. */
  start(name: string, ready = true) {
    const conditions = [{ type: "Ready", status: ready ? "True" : "False", lastTransitionTime: timestamp() }];
    const status = { phase: "Running", startTime: timestamp(), conditions };
    return this.cluster.kube.patch(PODS, this.ref(name), { status }, { subresource: "status" });
  }

  async startAll(labelSelector: string, ready = true) {
    for (const { metadata } of await this.pods(labelSelector)) await this.start(metadata.name, ready);
  }
}

export const WORKLOAD_CONTROLLERS = ["deployment-controller", "replicaset-controller", "statefulset-controller"];
