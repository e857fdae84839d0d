import { beforeEach, describe, expect, test } from "vitest";
import controller from "../../../functions/balancer/controller.ts";
import { watchesOf } from "../../../shared/sdk/watch.ts";
import { Filter } from "../../../shared/watcher/filter.ts";

const ROLLOUTS = { apiVersion: "example.com/v1", kind: "Rollout", plural: "rollouts" };
const deployment = (name) => ({ apiVersion: "apps/v1", kind: "Deployment", name });
const child = (name) => ({ apiVersion: "balancer.x-k8s.io/v1alpha1", kind: "Balancer", name });
const fallback = { startupTimeoutSeconds: 60 };

let filters;
let hinted;

beforeEach(() => {
  const watches = watchesOf(controller, { settings: { targetKinds: [ROLLOUTS] } });
  const seen = (watch, namespace) => filters.find((each) => each.watch === watch).viewsIn(namespace);
  const report = ({ watch }, change) => hinted.push(...watch.keys(change, seen).map(({ name }) => name));
  filters = watches.map((watch) => new Filter("balancer", "east", watch, report));
  for (const filter of filters) filter.beginList().commit();
});

/** The Balancers that a change wakes. */
function show(kind, name, { metadata, ...fields }, deleted = false) {
  hinted = [];
  const all = {
    name,
    uid: name,
    namespace: "shop",
    generation: 1,
    creationTimestamp: "2030-01-01T00:00:00Z",
    ...metadata,
  };
  for (const filter of filters)
    if (filter.watch.resource.kind === kind) filter.apply({ metadata: all, ...fields }, deleted);
  return hinted.sort();
}

function balancer(name, { refs = [], policy = {}, labels = { app: name }, deleted = false, ...rest } = {}) {
  const spec = {
    selector: { matchLabels: labels },
    policy,
    targets: refs.map((scaleTargetRef) => ({ scaleTargetRef })),
  };
  return show("Balancer", name, { spec, ...rest }, deleted);
}

function pod(phase, { ready = "False", ...metadata } = {}) {
  const status = { phase, conditions: [{ type: "Ready", status: ready }] };
  return show("Pod", "one", { metadata: { labels: { app: "web" }, ...metadata }, status });
}

describe("pods", () => {
  test("wake no Balancer that does not select them", () => {
    balancer("web");
    balancer("invalid", { labels: { "a b": "c" } });
    expect(pod("Pending", { labels: { app: "db" } })).toEqual([]);
    expect(pod("Pending", { namespace: "other" })).toEqual([]);
  });

  test("wake a Balancer when they come, go or are relabelled", () => {
    balancer("web");
    balancer("db");
    expect(pod("Pending")).toEqual(["web"]);
    expect(pod("Pending", { labels: { app: "web", zone: "b" } })).toEqual(["web"]);
    expect(pod("Pending", { labels: { app: "db" } })).toEqual(["db", "web"]);
    expect(pod("Pending", { labels: { app: "db" }, deletionTimestamp: "2030-01-01T00:01:00Z" })).toEqual(["db"]);
  });

  test("wake on starting and on readiness only those that fall back on it", () => {
    const labels = { app: "web" };
    balancer("plain", { labels });
    balancer("running", { labels, policy: { fallback } });
    balancer("ready", {
      labels,
      policy: { fallback },
      metadata: { annotations: { "outboard.dev/fallback-on-unready": "true" } },
    });
    pod("Pending");
    expect(pod("Running")).toEqual(["running"]);
    expect(pod("Running", { ready: "True" })).toEqual(["ready"]);
  });
});

describe("targets", () => {
  test("wake their Balancer when resized, created or deleted", () => {
    balancer("web", { refs: [{ ...deployment("a"), apiVersion: "apps/v1beta1" }] });
    expect(show("Deployment", "a", { spec: { replicas: 1 } })).toEqual(["web"]);
    expect(show("Deployment", "a", { spec: { replicas: 1 }, metadata: { generation: 2 } })).toEqual([]);
    expect(show("Deployment", "a", { spec: { replicas: 2 } })).toEqual(["web"]);
    expect(show("Deployment", "a", {}, true)).toEqual(["web"]);
    expect(show("Deployment", "b", { spec: { replicas: 1 } })).toEqual([]);
    expect(show("StatefulSet", "a", { spec: { replicas: 1 } })).toEqual([]);
  });

  test("of a configured kind wake it on any change of spec", () => {
    balancer("web", { refs: [{ ...ROLLOUTS, name: "a" }] });
    show("Rollout", "a", {});
    expect(show("Rollout", "a", { status: { replicas: 1 } })).toEqual([]);
    expect(show("Rollout", "a", { metadata: { generation: 2 } })).toEqual(["web"]);
  });
});

describe("a Balancer", () => {
  test("wakes on its spec and our annotation, but not on its status", () => {
    expect(balancer("web")).toEqual(["web"]);
    expect(balancer("web", { status: { replicas: 3, selector: "app=web" } })).toEqual([]);
    expect(balancer("web", { metadata: { generation: 2 } })).toEqual(["web"]);
    const annotations = { "outboard.dev/fallback-on-unready": "yes" };
    expect(balancer("web", { metadata: { generation: 2, annotations } })).toEqual(["web"]);
  });

  test("wakes its parent when it publishes its selector", () => {
    balancer("parent", { refs: [child("web")] });
    balancer("web");
    expect(balancer("web", { status: { selector: "app=web" } })).toEqual(["parent"]);
  });

  test("wakes a rival when it gives up their shared target", () => {
    balancer("old", { refs: [deployment("a")] });
    balancer("new", { refs: [deployment("a")] });
    balancer("unrelated", { refs: [deployment("b")] });
    expect(balancer("old", { deleted: true })).toEqual(["new", "old"]);
  });
});
