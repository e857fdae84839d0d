// What the in-memory API server offers beyond the real one. test/contract has what the two share.
import { globSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { packagePath } from "../../../infra/root.ts";
import { ApiServer } from "../../../infra/testing/simulation/kube/api-server.ts";
import { NotModelled } from "../../../infra/testing/simulation/kube/status.ts";

const NODES = "/api/v1/nodes";

function start() {
  let ids = 0;
  const server = new ApiServer({ now: () => 86_400_500, randomId: () => `id-${ids++}` });
  const add = (metadata, user?) => server.handle({ method: "POST", path: NODES, body: { metadata } }, user).body;
  return { server, add };
}

test("time and randomness come from the host alone", () => {
  const [first, second] = [start(), start()].map(({ add }) => add({ generateName: "a-", labels: { a: "1" } }));
  expect(first).toEqual(second);
  expect(first.metadata.creationTimestamp).toBe("1970-01-02T00:00:00Z");
});

test("an observer sees each write with its user and the state before, until it stops", () => {
  const { server, add } = start();
  const seen = [];
  const stop = server.observe((...change) => seen.push(change));
  const node = add({ name: "a" }, "kubelet");
  server.handle({ method: "DELETE", path: `${NODES}/a` }, "operator");
  stop();
  add({ name: "b" });
  expect(seen).toEqual([
    ["ADDED", "nodes", node, undefined, "kubelet"],
    ["DELETED", "nodes", expect.objectContaining({ spec: node.spec }), node, "operator"],
  ]);
  expect(() => seen[0][2].spec.taints.pop()).toThrow(TypeError);
});

test("a watcher that writes keeps the events in order for everyone", () => {
  const { server, add } = start();
  const { resourceVersion } = add({ name: "start" }).metadata;
  const follow = (react) => {
    const names = [];
    server.watch({ method: "GET", path: NODES, query: { resourceVersion } }, ({ object: { metadata } }) => {
      names.push(metadata.name);
      react(metadata.name);
    });
    return names;
  };
  add({ name: "a" });
  const writer = follow((name) => name.length === 1 && add({ name: `${name}-echo` }));
  const reader = follow(() => {});
  add({ name: "b" });
  expect(writer).toEqual(["a", "a-echo", "b", "b-echo"]);
  expect(reader).toEqual(writer);
});

test("the history is bounded without any compaction", () => {
  const { server, add } = start();
  const { resourceVersion } = add({ name: "start" }).metadata;
  for (let i = 0; i < 10_000; i++) {
    add({ name: "a" });
    server.handle({ method: "DELETE", path: `${NODES}/a` });
  }
  const query = { resourceVersion, resourceVersionMatch: "Exact" };
  expect(server.handle({ method: "GET", path: NODES, query }).status).toBe(410);
});

test.each([
  { path: "/apis/coordination.k8s.io/v1/leases" },
  { path: "/api/v1/podtemplates" },
  { path: "/healthz" },
  { path: `${NODES}/a/proxy` },
  { path: NODES, query: { sendInitialEvents: true } },
  { path: NODES, query: { fieldSelector: "spec.podCIDR=x" } },
  { path: `${NODES}/a`, method: "DELETE", body: { propagationPolicy: "Foreground" } },
])("what is not modelled throws: %j", (request) => {
  const { server, add } = start();
  add({ name: "a" });
  expect(() => server.handle({ method: "GET", ...request })).toThrow(NotModelled);
});

test("every CRD that Outboard ships is served", () => {
  const { server } = start();
  for (const file of globSync(packagePath("functions/*/*.crd.yaml"))) {
    const crd = parse(readFileSync(file, "utf8"));
    server.install(crd);
    const { group, versions, names } = crd.spec;
    const path = `/apis/${group}/${versions.find(({ served }) => served).name}/${names.plural}`;
    expect(server.handle({ method: "GET", path })).toMatchObject({ status: 200, body: { items: [] } });
  }
});
