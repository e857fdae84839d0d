// The simulation's API server and the real one get the same requests, and must give the same answers.
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { until } from "../../infra/testing/wait.ts";
import { KubeClient } from "../../shared/kube/client.ts";
import { isAlreadyExists, isGone, isRefusedByBudget, isStale, KubeError } from "../../shared/kube/errors.ts";
import { isManagedByUs, isSetByOthers, wroteFinalizer } from "../../shared/kube/ownership.ts";
import {
  CONFIG_MAPS,
  EVENTS,
  NAMESPACES,
  NODES,
  pathOf,
  resource,
  SECRETS,
  SERVICE_CIDRS,
} from "../../shared/kube/resources.ts";
import { CRDS, startModel, startReal } from "./kubernetes-servers.ts";

const PODS = resource("v1", "Pod", "pods");
const SERVICES = resource("v1", "Service", "services");
const SLICES = resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");
const DEPLOYMENTS = resource("apps/v1", "Deployment", "deployments");
const REPLICA_SETS = resource("apps/v1", "ReplicaSet", "replicasets");
const BUDGETS = resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
const REVIEWS = resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews");
const GADGETS = resource("contract.example.com/v1", "Gadget", "gadgets");
const OLD_GADGETS = { ...GADGETS, apiVersion: "contract.example.com/v1beta1" };
const FADS = resource("fads.example.com/v1", "Fad", "fads");

const HOLD = "example.com/hold";
const OTHER_UID = "00000000-0000-0000-0000-000000000000";
const containers = [{ name: "main", image: "example.invalid/none" }];

const object = (properties) => ({ type: "object", properties });
const [text, integer] = [{ type: "string" }, { type: "integer" }];
const GADGET_SCHEMA = object({
  spec: object({
    replicas: integer,
    colour: { ...text, default: "red" },
    note: text,
    parts: { type: "array", items: object({ name: text, size: { ...integer, default: 1 } }) },
    tags: { type: "object", additionalProperties: text },
    free: { type: "object", "x-kubernetes-preserve-unknown-fields": true },
  }),
  status: object({
    replicas: integer,
    selector: text,
    conditions: {
      type: "array",
      "x-kubernetes-list-type": "map",
      "x-kubernetes-list-map-keys": ["type"],
      items: { ...object({ type: text, status: text }), required: ["type"] },
    },
  }),
});
const SCALE = {
  specReplicasPath: ".spec.replicas",
  statusReplicasPath: ".status.replicas",
  labelSelectorPath: ".status.selector",
};

function crdOf({ apiVersion, kind, plural }, versions, subresources?) {
  const [group] = apiVersion.split("/");
  const schema = { openAPIV3Schema: GADGET_SCHEMA };
  return {
    metadata: { name: `${plural}.${group}` },
    spec: {
      ...{ group, scope: "Namespaced", names: { kind, plural } },
      versions: versions.map((name) => ({ name, served: true, storage: name === "v1", schema, subresources })),
    },
  };
}

const namesOf = (objects) => objects.map(({ metadata }) => metadata.name);
const story = ({ events }) => events.map(({ type, object }) => `${type} ${object.metadata.name}`);
const ownerOf = ({ apiVersion, kind, metadata: { name, uid } }, controller?) => ({
  apiVersion,
  kind,
  name,
  uid,
  controller,
});
const fieldsOf = ({ metadata }, name) => metadata.managedFields.find(({ manager }) => manager === name)?.fieldsV1;
const errorOf = (promise) =>
  promise.then(
    (answer) => expect.unreachable(JSON.stringify(answer)),
    (error) => error,
  );
/** Such as `422 Invalid spec.podCIDRs`. */
async function refusal(promise) {
  const error = await errorOf(promise);
  if (!(error instanceof KubeError)) throw error;
  const fields = error.status?.details?.causes?.map(({ field }) => field) ?? [];
  return [error.code, error.status?.reason, ...new Set(fields)].filter(Boolean).join(" ");
}

describe.each([
  ["the model", startModel],
  ["the real server", startReal],
])("%s", (_, start) => {
  let server;
  let namespace;
  let count = 0;
  const watches = [];

  const clientOf = (user?, query?) =>
    new KubeClient(async (call) => {
      const { status, body } = await server.handle({ ...call, query: { ...call.query, ...query } }, user);
      if (status < 300) return body;
      throw new KubeError(
        `${call.method} ${call.path}`,
        status,
        typeof body === "string" ? body : JSON.stringify(body),
      );
    });
  const kube = clientOf();
  const rival = clientOf(undefined, { fieldManager: "rival" });
  const at = (name) => ({ namespace, name });
  const make = (kind, name, { metadata = {}, ...fields } = {}) =>
    kube.create(kind, { metadata: { ...at(name), ...metadata }, ...fields });
  const makeNode = (fields = {}) => kube.create(NODES, { metadata: { name: namespace }, ...fields });
  const get = (path, query?, more?) => server.handle({ method: "GET", path, query, ...more });
  const page = (kind, query, more?) => get(pathOf(kind, { namespace }), query, more);
  const remove = (kind, name, body?, query?) =>
    server.handle({ method: "DELETE", path: pathOf(kind, at(name)), body, query });
  const label = (kind, name, labels) => kube.patch(kind, at(name), { metadata: { labels } });
  const release = (kind, name) => kube.patch(kind, at(name), { metadata: { finalizers: null } });
  const setStatus = (kind, ref, status, type?) => kube.patch(kind, ref, { status }, { subresource: "status", type });
  function apply(kind, name, { metadata = {}, ...fields }, manager = "one", subresource?) {
    const body = { apiVersion: kind.apiVersion, kind: kind.kind, metadata: { ...at(name), ...metadata }, ...fields };
    return kube.patch(kind, at(name), body, { type: "apply", manager, subresource });
  }
  /** From now on, unless the query gives a version. */
  async function watch(kind, query = {}, more = {}) {
    const from = { resourceVersion: (await page(kind)).body.metadata.resourceVersion, ...query };
    const opened = await server.watch({ method: "GET", path: pathOf(kind, { namespace }), query: from, ...more });
    watches.push(opened);
    return opened;
  }
  const eventually = (probe) => expect.poll(probe, { interval: 25, timeout: 60_000 });
  const collected = (probe) => eventually(() => server.collectGarbage() ?? probe());

  async function runPod(name, { phase = "Running", ready = "True", spec = {}, ...metadata } = {}) {
    await make(PODS, name, { metadata, spec: { nodeName: "node", containers, ...spec } });
    return setStatus(PODS, at(name), { phase, conditions: [{ type: "Ready", status: ready }] });
  }
  function makeWorkload(kind, name, replicas) {
    const labels = { app: name };
    const template = { metadata: { labels }, spec: { containers } };
    return make(kind, name, { spec: { replicas, selector: { matchLabels: labels }, template } });
  }

  beforeAll(async () => {
    server = await start();
    await server.install(crdOf(GADGETS, ["v1beta1", "v1"], { status: {}, scale: SCALE }));
    await server.install(crdOf(FADS, ["v1"]));
  });
  beforeEach(async () => {
    namespace = `case-${++count}`;
    await kube.create(NAMESPACES, { metadata: { name: namespace } });
  });
  afterEach(() => {
    for (const each of watches.splice(0)) each.stop();
  });
  afterAll(() => server?.stop());

  describe("create and get", () => {
    test("a new object gets its identity, and loses its empty fields", async () => {
      const body = { metadata: { name: "a", uid: OTHER_UID, labels: {}, finalizers: [] }, data: { empty: "" } };
      const created = await server.handle({ method: "POST", path: pathOf(CONFIG_MAPS, { namespace }), body });
      const time = expect.stringMatching(/^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$/);
      const fieldsV1 = { "f:data": { ".": {}, "f:empty": {} } };
      expect(created).toStrictEqual({
        status: 201,
        body: {
          ...{ apiVersion: "v1", kind: "ConfigMap", data: { empty: "" } },
          metadata: {
            ...at("a"),
            uid: expect.not.stringContaining(OTHER_UID),
            resourceVersion: expect.stringMatching(/^\d+$/),
            creationTimestamp: time,
            managedFields: [
              { manager: "outboard", operation: "Update", apiVersion: "v1", time, fieldsType: "FieldsV1", fieldsV1 },
            ],
          },
        },
      });
      expect(await kube.get(CONFIG_MAPS, at("a"))).toEqual(created.body);
    });

    test("a caller may change what it sent and what it got", async () => {
      const data = { a: "1" };
      (await make(CONFIG_MAPS, "a", { data })).data.a = "2";
      data.a = "3";
      (await kube.list(CONFIG_MAPS, { namespace }))[0].data.a = "4";
      expect((await kube.get(CONFIG_MAPS, at("a"))).data).toEqual({ a: "1" });
    });

    test("a missing object, a taken name and a missing namespace each have their Status", async () => {
      expect((await get(pathOf(GADGETS, at("a")))).body).toStrictEqual({
        ...{ kind: "Status", apiVersion: "v1", metadata: {}, status: "Failure", code: 404, reason: "NotFound" },
        message: 'gadgets.contract.example.com "a" not found',
        details: { name: "a", group: "contract.example.com", kind: "gadgets" },
      });
      await make(CONFIG_MAPS, "a");
      expect(await errorOf(make(CONFIG_MAPS, "a"))).toSatisfy(isAlreadyExists);
      const homeless = await errorOf(make(CONFIG_MAPS, "a", { metadata: { namespace: "none" } }));
      expect([homeless.code, homeless.status.details]).toEqual([404, { name: "none", kind: "namespaces" }]);
    });

    test("generateName gives each object a name of its own", async () => {
      const generate = () => make(CONFIG_MAPS, undefined, { metadata: { generateName: "a-" } });
      const names = namesOf([await generate(), await generate()]);
      expect(names.join()).toMatch(/^a-\w{5},a-\w{5}$/);
    });

    test.each([
      [{ name: "Not_A_Name" }, "422 Invalid metadata.name"],
      [{ name: undefined }, "422 Invalid metadata.name"],
      [{ labels: { a: "no spaces" } }, "422 Invalid metadata.labels"],
      [{ annotations: { a: "x".repeat(300_000) } }, "422 Invalid metadata.annotations"],
      [{ resourceVersion: "5" }, "500"],
    ])("bad metadata is refused: %#", async (metadata, expected) => {
      expect(await refusal(make(CONFIG_MAPS, "a", { metadata }))).toBe(expected);
    });

    test("a cluster starts with its namespaces and its Service range", async () => {
      expect(namesOf(await kube.list(NAMESPACES))).toEqual(expect.arrayContaining(["default", "kube-system"]));
      expect(await kube.get(NAMESPACES, { name: namespace })).toMatchObject({
        metadata: { labels: { "kubernetes.io/metadata.name": namespace } },
        spec: { finalizers: ["kubernetes"] },
        status: { phase: "Active" },
      });
      expect(await refusal(kube.delete(NAMESPACES, { name: "kube-system" }))).toBe("403 Forbidden");
      await eventually(async () => (await kube.list(SERVICE_CIDRS)).map(({ spec }) => spec.cidrs)).toEqual([
        ["10.96.0.0/16"],
      ]);
    });

    test("a Secret keeps stringData under data, and its type is fixed", async () => {
      const { metadata, ...secret } = await make(SECRETS, "a", { data: { a: btoa("1") }, stringData: { b: "2" } });
      expect(secret).toEqual({ apiVersion: "v1", kind: "Secret", type: "Opaque", data: { a: "MQ==", b: "Mg==" } });
      expect(await refusal(kube.patch(SECRETS, metadata, { type: "other" }))).toBe("422 Invalid type");
      await kube.patch(SECRETS, metadata, { immutable: true });
      expect(await refusal(kube.patch(SECRETS, metadata, { stringData: { b: "3" } }))).toBe("422 Invalid data");
    });
  });

  describe("updates", () => {
    test.each([CONFIG_MAPS, GADGETS])("a stale version or another UID stops a write to $plural", async (kind) => {
      const old = await make(kind, "a");
      const { metadata } = await label(kind, "a", { a: "1" });
      expect(Number(metadata.resourceVersion)).toBeGreaterThan(Number(old.metadata.resourceVersion));
      const { resourceVersion } = old.metadata;
      const stale = [
        () => kube.replace(kind, old),
        () => kube.patch(kind, metadata, { metadata: { resourceVersion } }),
        () => kube.delete(kind, old.metadata),
        () => kube.replace(kind, { metadata: { ...metadata, uid: OTHER_UID } }),
        () => kube.delete(kind, { ...metadata, uid: OTHER_UID }),
        () => kube.patch(kind, metadata, { metadata: { uid: OTHER_UID, resourceVersion } }),
      ];
      for (const write of stale) expect(await refusal(write()), String(write)).toBe("409 Conflict");
      const replaced = kube.patch(kind, metadata, { metadata: { uid: OTHER_UID } });
      expect(await refusal(replaced)).toBe("422 Invalid metadata.uid");
      expect(await errorOf(replaced)).toSatisfy(isStale);
    });

    test("only a built-in kind is replaced without a version", async () => {
      const [{ metadata }] = [await make(CONFIG_MAPS, "a", { data: { a: "1" } }), await make(GADGETS, "a")];
      const replaced = await kube.replace(CONFIG_MAPS, { metadata: at("a"), data: { b: "2" } });
      expect([replaced.metadata.uid, replaced.data]).toEqual([metadata.uid, { b: "2" }]);
      expect(await refusal(kube.replace(GADGETS, { metadata: at("a") }))).toBe("422 Invalid metadata.resourceVersion");
    });

    test.each([CONFIG_MAPS, GADGETS, SERVICES])("a write does not bring deleted $plural back", async (kind) => {
      const old = await make(kind, "a", { spec: { clusterIP: "None" } });
      await kube.delete(kind, at("a"));
      expect(isGone(await errorOf(label(kind, "a", { a: "1" })), "a")).toBe(true);
      expect(await refusal(kube.replace(kind, old))).toBe(kind === SERVICES ? "409 Conflict" : "404 NotFound");
    });

    test("a replace creates a missing Service, but no ConfigMap", async () => {
      expect(await refusal(kube.replace(CONFIG_MAPS, { metadata: at("a") }))).toBe("404 NotFound");
      await kube.replace(SERVICES, { metadata: at("a"), spec: { clusterIP: "None" } });
      expect(namesOf(await kube.list(SERVICES, { namespace }))).toEqual(["a"]);
    });

    test.each([SERVICES, GADGETS])("a write that changes nothing in $plural keeps the version", async (kind) => {
      const fields = { metadata: { labels: { a: "1" } }, spec: { ports: [{ port: 80 }] } };
      const made = await make(kind, "a", fields);
      expect(await kube.replace(kind, made)).toEqual(made);
      expect(await rival.patch(kind, at("a"), fields)).toEqual(made);
      expect(await kube.patch(kind, at("a"), { metadata: { annotations: { gone: null }, finalizers: [] } })).toEqual(
        made,
      );
    });

    test("a merge patch merges maps, removes what is null and replaces lists", async () => {
      await make(GADGETS, "a", { spec: { note: "n", tags: { a: "1", b: "2" }, parts: [{ name: "x" }] } });
      const patch = { spec: { note: null, tags: { a: null, c: "3" }, parts: [{ name: "y" }] } };
      const { spec } = await kube.patch(GADGETS, at("a"), patch);
      expect(spec).toEqual({ colour: "red", tags: { b: "2", c: "3" }, parts: [{ name: "y", size: 1 }] });
    });

    test("a JSON patch is applied whole or not at all", async () => {
      await make(CONFIG_MAPS, "a", { metadata: { finalizers: [HOLD] }, data: { a: "1", b: "2" } });
      const patch = (...operations) => kube.patch(CONFIG_MAPS, at("a"), operations, { type: "json" });
      const drop = { op: "remove", path: "/data/b" };
      expect(await refusal(patch(drop, { op: "test", path: "/data/a", value: "0" }))).toBe("422 Invalid");
      expect(await refusal(patch(drop, drop))).toBe("422 Invalid");
      const { data, metadata } = await patch(
        drop,
        { op: "test", path: "/data/a", value: "1" },
        { op: "replace", path: "/data/a", value: "3" },
        { op: "add", path: "/metadata/finalizers/-", value: "example.com/more" },
      );
      expect([data, metadata.finalizers]).toEqual([{ a: "3" }, [HOLD, "example.com/more"]]);
    });

    test("a strategic patch merges a Node's conditions by type, and is not for custom kinds", async () => {
      const ready = { type: "Ready", status: "True", reason: "Up" };
      const { metadata } = await makeNode({ status: { conditions: [ready] } });
      const patch = async (...conditions) =>
        (await setStatus(NODES, metadata, { conditions }, "strategic")).status.conditions;
      const network = { type: "NetworkUnavailable", status: "False" };
      expect(await patch(network)).toMatchObject([network, ready]);
      expect(await patch({ type: "Ready", status: "False" })).toMatchObject([network, { ...ready, status: "False" }]);
      expect(await patch({ type: "Ready", $patch: "delete" })).toMatchObject([network]);
      await make(GADGETS, "a");
      expect(await refusal(setStatus(GADGETS, at("a"), {}, "strategic"))).toBe("415 UnsupportedMediaType");
    });

    test("the status is written apart from the rest, and only the rest counts as a generation", async () => {
      const view = ({ metadata, spec, status }) => [
        metadata.generation,
        metadata.labels?.a,
        spec.note,
        status?.replicas,
      ];
      const all = (n) => ({ metadata: { labels: { a: `${n}` } }, spec: { note: `${n}` }, status: { replicas: n } });
      expect(view(await make(GADGETS, "a", all(1)))).toEqual([1, "1", "1", undefined]);
      expect(view(await kube.patch(GADGETS, at("a"), all(2), { subresource: "status" }))).toEqual([1, "1", "1", 2]);
      expect(view(await kube.patch(GADGETS, at("a"), all(3)))).toEqual([2, "3", "3", 2]);
      const labelled = await label(GADGETS, "a", { a: "4" });
      expect(view(await kube.replace(GADGETS, { ...labelled, status: { replicas: 5 } }, "status"))).toEqual([
        2,
        "4",
        "3",
        5,
      ]);

      // Without the subresource the status is a field like any other.
      await make(FADS, "a", all(1));
      expect(view(await kube.patch(FADS, at("a"), { status: { replicas: 2 } }))).toEqual([2, "1", "1", 2]);
      expect(await refusal(setStatus(FADS, at("a"), {}))).toBe("404 NotFound");
    });

    test("a dry run answers like the write, and stores nothing", async () => {
      const dry = clientOf(undefined, { dryRun: "All" });
      const made = await make(CONFIG_MAPS, "a");
      expect((await dry.create(CONFIG_MAPS, { metadata: at("b") })).metadata.name).toBe("b");
      expect(await refusal(dry.create(CONFIG_MAPS, { metadata: at("a") }))).toBe("409 AlreadyExists");
      expect((await dry.patch(CONFIG_MAPS, at("a"), { data: { a: "1" } })).data).toEqual({ a: "1" });
      expect((await remove(CONFIG_MAPS, "a", { dryRun: ["All"] })).status).toBe(200);
      expect((await remove(CONFIG_MAPS, "a", undefined, { dryRun: "All" })).status).toBe(200);
      expect(await kube.list(CONFIG_MAPS, { namespace })).toEqual([{ metadata: made.metadata }]);
      // A delete that has a body ignores its query.
      await dry.delete(CONFIG_MAPS, at("a"));
      expect(await kube.list(CONFIG_MAPS, { namespace })).toEqual([]);
    });
  });

  describe("field ownership", () => {
    test("a field belongs to whoever changed it last", async () => {
      const { metadata } = await rival.create(NODES, { metadata: { name: namespace, labels: { a: "1", b: "1" } } });
      const cordoned = await rival.patch(NODES, metadata, { spec: { unschedulable: true } });
      expect([isManagedByUs(cordoned), isSetByOthers(cordoned, ["spec", "unschedulable"])]).toEqual([false, true]);
      const changes = { metadata: { labels: { a: "1", b: "2" }, finalizers: [HOLD] }, spec: { unschedulable: false } };
      const node = await kube.patch(NODES, metadata, changes);
      expect(fieldsOf(node, "rival")).toEqual({ "f:metadata": { "f:labels": { ".": {}, "f:a": {} } } });
      expect(fieldsOf(node, "outboard")).toEqual({
        "f:metadata": { "f:labels": { "f:b": {} }, "f:finalizers": { ".": {}, [`v:"${HOLD}"`]: {} } },
      });
      expect(wroteFinalizer(node, HOLD)).toBe(true);
    });

    test("an object that was created empty has no owners until its first apply", async () => {
      await make(CONFIG_MAPS, "a");
      expect((await rival.patch(CONFIG_MAPS, at("a"), { data: { a: "1" } })).metadata.managedFields).toBeUndefined();
      const applied = await apply(CONFIG_MAPS, "a", { data: { b: "2" } });
      expect(fieldsOf(applied, "before-first-apply")).toEqual({ "f:data": { ".": {}, "f:a": {} } });
    });

    test("an apply creates, changes nothing when repeated, and removes what it dropped", async () => {
      const made = await apply(CONFIG_MAPS, "a", { metadata: { labels: { a: "1" } }, data: { a: "1", b: "2" } });
      expect(made.metadata.managedFields).toMatchObject([{ manager: "one", operation: "Apply" }]);
      expect(fieldsOf(made, "one")).toEqual({
        "f:data": { "f:a": {}, "f:b": {} },
        "f:metadata": { "f:labels": { "f:a": {} } },
      });
      expect(await apply(CONFIG_MAPS, "a", { metadata: { labels: { a: "1" } }, data: made.data })).toEqual(made);
      await rival.patch(CONFIG_MAPS, at("a"), { data: { c: "3" } });
      const { metadata, data } = await apply(CONFIG_MAPS, "a", { data: { a: "1" } });
      expect([metadata.labels, data]).toEqual([undefined, { a: "1", c: "3" }]);
    });

    test("a field that two have applied stays until both drop it, and only force takes it", async () => {
      await apply(CONFIG_MAPS, "a", { data: { shared: "1", taken: "1" } });
      const body = { apiVersion: "v1", kind: "ConfigMap", metadata: at("a"), data: { shared: "1", taken: "2" } };
      const gentle = clientOf(undefined, { force: undefined }).patch(CONFIG_MAPS, at("a"), body, { type: "apply" });
      expect(await refusal(gentle)).toBe("409 Conflict .data.taken");
      expect(fieldsOf(await apply(CONFIG_MAPS, "a", body, "two"), "one")).toEqual({ "f:data": { "f:shared": {} } });
      expect((await apply(CONFIG_MAPS, "a", {})).data).toEqual(body.data);
      expect((await apply(CONFIG_MAPS, "a", {}, "two")).data).toBeUndefined();
    });

    test("an apply merges finalizers, owners and conditions, and replaces other lists", async () => {
      const owners = { one: ownerOf(await make(CONFIG_MAPS, "one")), two: ownerOf(await make(CONFIG_MAPS, "two")) };
      for (const [name, owner] of Object.entries(owners)) {
        const metadata = { finalizers: [`example.com/${name}`], ownerReferences: [owner] };
        await apply(GADGETS, "a", { metadata, spec: { parts: [{ name }] } }, name);
        await apply(GADGETS, "a", { status: { conditions: [{ type: name, status: "True" }] } }, name, "status");
      }
      const lists = ({ metadata, spec, status }) => [
        metadata.finalizers.map((each) => each.split("/")[1]).join(),
        metadata.ownerReferences.map(({ name }) => name).join(),
        status.conditions.map(({ type }) => type).join(),
        spec.parts.map(({ name }) => name).join(),
      ];
      const both = await kube.get(GADGETS, at("a"));
      expect(lists(both)).toEqual(["one,two", "one,two", "one,two", "two"]);
      expect(
        both.metadata.managedFields.find(({ manager, subresource }) => manager === "two" && !subresource).fieldsV1,
      ).toEqual({
        "f:metadata": {
          "f:finalizers": { 'v:"example.com/two"': {} },
          "f:ownerReferences": { [`k:{"uid":"${owners.two.uid}"}`]: {} },
        },
        "f:spec": { "f:parts": {} },
      });
      await apply(GADGETS, "a", {}, "one");
      expect(lists(await apply(GADGETS, "a", {}, "one", "status"))).toEqual(["two", "two", "two", "two"]);
    });

    test("an apply with version 1 only creates, and one with a UID only updates", async () => {
      const fenced = (metadata) => apply(CONFIG_MAPS, "a", { metadata, data: { a: "1" } });
      expect(await refusal(fenced({ uid: OTHER_UID }))).toBe("409 Conflict");
      const { uid, resourceVersion } = (await fenced({ resourceVersion: "1" })).metadata;
      expect(await refusal(fenced({ resourceVersion: "1" }))).toBe("409 Conflict");
      expect(await errorOf(fenced({ uid: OTHER_UID, resourceVersion }))).toSatisfy(isStale);
      expect((await fenced({ uid, resourceVersion })).metadata.resourceVersion).toBe(resourceVersion);
    });

    test("a repeated apply keeps what the server defaulted, encoded and allocated", async () => {
      for (const [kind, fields] of [
        [SERVICES, { spec: { ports: [{ port: 80 }] } }],
        [SECRETS, { stringData: { a: "1" } }],
        [GADGETS, { spec: { parts: [{ name: "x" }] } }],
      ]) {
        const made = await apply(kind, "a", fields);
        expect(await apply(kind, "a", fields)).toEqual(made);
      }
    });
  });

  describe("lists", () => {
    const fill = async (kind, ...names) => {
      for (const name of names) await make(kind, name, { metadata: { labels: { name } } });
    };

    test("the pages of a list are in order, and show one version", async () => {
      await fill(CONFIG_MAPS, "d", "b", "a", "c", "e");
      const { metadata, items } = (await page(CONFIG_MAPS, { limit: 2 })).body;
      await kube.delete(CONFIG_MAPS, at("c"));
      await label(CONFIG_MAPS, "d", { name: "changed" });
      await fill(CONFIG_MAPS, "bb");
      await page(CONFIG_MAPS, { limit: 1 });
      const rest = (await page(CONFIG_MAPS, { limit: 3, continue: metadata.continue })).body;
      expect([...items, ...rest.items].map((each) => each.metadata.labels.name)).toEqual(["a", "b", "c", "d", "e"]);
      expect(rest.metadata).toEqual({ resourceVersion: metadata.resourceVersion });
      const then = await kube.list(CONFIG_MAPS, { namespace, at: metadata.resourceVersion });
      expect(then).toEqual([...items, ...rest.items]);
    });

    test("a list from the cache ignores the limit", async () => {
      await fill(CONFIG_MAPS, "a", "b");
      const cached = async () => namesOf((await page(CONFIG_MAPS, { limit: 1, resourceVersion: "0" })).body.items);
      await eventually(cached).toEqual(["a", "b"]);
    });

    test("a compacted version is gone for pages, exact lists and watches", async () => {
      await fill(SECRETS, "a", "b");
      const { continue: token, resourceVersion } = (await page(SECRETS, { limit: 1 })).body.metadata;
      await fill(SECRETS, "c", "d");
      await server.compact();
      const gone = { kind: "Status", code: 410, reason: "Expired" };
      expect(await page(SECRETS, { limit: 1, continue: token })).toMatchObject({ status: 410, body: gone });
      expect(await refusal(kube.list(SECRETS, { namespace, at: resourceVersion }))).toBe("410 Expired");
      const late = await watch(SECRETS, { resourceVersion });
      await eventually(() => late).toMatchObject({
        status: 200,
        ended: true,
        events: [{ type: "ERROR", object: gone }],
      });
      expect(await kube.list(SECRETS, { namespace })).toHaveLength(4);
    });

    test("a version from the future is too large", async () => {
      const error = await errorOf(kube.list(SECRETS, { at: "99999999" }));
      expect([error.code, error.message]).toEqual([504, expect.stringContaining("Too large resource version")]);
    });

    test("selectors choose by labels and by fields", async () => {
      await runPod("a", { labels: { tier: "web" } });
      await runPod("b", { labels: { tier: "db" }, spec: { nodeName: namespace }, phase: "Failed" });
      await make(PODS, "c", { spec: { containers } });
      const select = async (options) => namesOf(await kube.list(PODS, { namespace, ...options })).join("");
      const byLabel = { "tier=web": "a", "tier!=web": "bc", "tier in (web,db),tier notin (db)": "a", "!tier": "c" };
      for (const [labelSelector, names] of Object.entries(byLabel)) expect(await select({ labelSelector })).toBe(names);
      const byField = { "spec.nodeName=": "c", "status.phase!=Failed,metadata.name!=a": "c", "metadata.name==a": "a" };
      for (const [fieldSelector, names] of Object.entries(byField)) expect(await select({ fieldSelector })).toBe(names);
      await kube.patch(PODS, at("a"), { status: { podIP: "10.0.0.1" } }, { subresource: "status" });
      expect(await select({ fieldSelector: "status.podIP=10.0.0.1" })).toBe("a");
      expect(await select({ namespace: undefined, fieldSelector: `spec.nodeName=${namespace}` })).toBe("b");
      expect(await refusal(select({ labelSelector: "a in b" }))).toBe("400 BadRequest");
      for (const name of ["a", "b"]) await make(EVENTS, name, { involvedObject: { kind: "Pod", ...at(name) } });
      expect(namesOf(await kube.list(EVENTS, { namespace, fieldSelector: "involvedObject.name=b" }))).toEqual(["b"]);
    });

    test("items name their kind only if it is custom, and can be cut to their metadata", async () => {
      const { metadata } = await make(CONFIG_MAPS, "a", { data: { a: "1" } });
      const gadget = await make(GADGETS, "a");
      expect((await page(CONFIG_MAPS)).body.items).toStrictEqual([{ metadata, data: { a: "1" } }]);
      expect((await page(GADGETS)).body).toMatchObject({ kind: "GadgetList", items: [gadget] });
      const partial = { kind: "PartialObjectMetadata", apiVersion: "meta.k8s.io/v1", metadata };
      expect(await kube.list(CONFIG_MAPS, { namespace, metadataOnly: true })).toEqual([partial]);
      expect(await kube.patch(CONFIG_MAPS, at("a"), { data: { a: "1" } }, { metadataOnly: true })).toEqual(partial);
    });
  });

  describe("watches", () => {
    test("a watch replays from its version, and then follows its own namespace", async () => {
      const { resourceVersion } = (await make(CONFIG_MAPS, "a")).metadata;
      const changed = await label(CONFIG_MAPS, "a", { a: "1" });
      const opened = await watch(CONFIG_MAPS, { resourceVersion });
      await make(CONFIG_MAPS, namespace, { metadata: { namespace: "default" } });
      await make(SECRETS, "other");
      await kube.delete(CONFIG_MAPS, at("a"));
      await make(CONFIG_MAPS, "b");
      await eventually(() => story(opened)).toEqual(["MODIFIED a", "DELETED a", "ADDED b"]);
      expect(opened.events[0].object).toEqual(changed);
      const [first, second, third] = opened.events.map(({ object }) => Number(object.metadata.resourceVersion));
      expect([first < second, second < third]).toEqual([true, true]);
    });

    test("a watch without a version starts with what exists", async () => {
      const { metadata } = await make(CONFIG_MAPS, "a", { data: { a: "1" } });
      const opened = await watch(CONFIG_MAPS, { resourceVersion: undefined }, { metadataOnly: "object" });
      const partial = { kind: "PartialObjectMetadata", apiVersion: "meta.k8s.io/v1", metadata };
      await eventually(() => opened.events).toEqual([{ type: "ADDED", object: partial }]);
    });

    test("an object enters and leaves a selection", async () => {
      const [labelled, running] = [
        await watch(PODS, { labelSelector: "on" }),
        await watch(PODS, { fieldSelector: "status.phase=Running" }),
      ];
      await runPod("a");
      await label(PODS, "a", { on: "1" });
      await label(PODS, "a", { on: "2" });
      const { resourceVersion } = (await label(PODS, "a", { on: null })).metadata;
      await setStatus(PODS, at("a"), { phase: "Failed" });
      await eventually(() => story(labelled)).toEqual(["ADDED a", "MODIFIED a", "DELETED a"]);
      expect(labelled.events[2].object.metadata).toMatchObject({ labels: { on: "2" }, resourceVersion });
      await eventually(() => story(running)).toEqual(["ADDED a", ...Array(3).fill("MODIFIED a"), "DELETED a"]);
    });

    test("a bookmark moves a watch past the changes that it does not select", async () => {
      const { type, object } = await until("a watch has a bookmark", async () => {
        const opened = await watch(CONFIG_MAPS, {
          labelSelector: "none",
          allowWatchBookmarks: true,
          timeoutSeconds: 3,
        });
        const later = (await make(CONFIG_MAPS, undefined, { metadata: { generateName: "a-" } })).metadata
          .resourceVersion;
        server.bookmark();
        await until("the watch speaks or ends", () => opened.events.length > 0 || opened.ended);
        return opened.events.find(({ object }) => Number(object.metadata.resourceVersion) >= Number(later));
      });
      expect([type, object.kind, object.metadata.name]).toEqual(["BOOKMARK", "ConfigMap", undefined]);
    });
  });

  describe("deletion", () => {
    test("a delete answers with a Status, and can take a whole selection", async () => {
      const { uid } = (await make(CONFIG_MAPS, "a")).metadata;
      expect(await remove(CONFIG_MAPS, "a")).toEqual({
        status: 200,
        body: {
          kind: "Status",
          apiVersion: "v1",
          metadata: {},
          status: "Success",
          details: { name: "a", kind: "configmaps", uid },
        },
      });
      expect(await kube.delete(CONFIG_MAPS, at("a"))).toBe(false);
      for (const name of ["b", "c"]) await make(CONFIG_MAPS, name, { metadata: { labels: { name } } });
      expect(
        namesOf((await remove(CONFIG_MAPS, undefined, undefined, { labelSelector: "name=b" })).body.items),
      ).toEqual(["b"]);
      expect(namesOf(await kube.list(CONFIG_MAPS, { namespace }))).toEqual(["c"]);
    });

    test("a finalizer holds an object until it is removed", async () => {
      await make(GADGETS, "a", { metadata: { finalizers: [HOLD] } });
      const opened = await watch(GADGETS);
      const { metadata } = (await remove(GADGETS, "a")).body;
      expect(metadata).toMatchObject({
        generation: 2,
        deletionGracePeriodSeconds: 0,
        deletionTimestamp: expect.any(String),
      });
      expect((await remove(GADGETS, "a")).body.metadata).toEqual(metadata);
      const more = kube.patch(GADGETS, metadata, { metadata: { finalizers: [HOLD, "example.com/more"] } });
      expect(await refusal(more)).toBe("422 Invalid metadata.finalizers");
      expect(await refusal(make(GADGETS, "a"))).toBe("409 AlreadyExists");
      expect((await release(GADGETS, "a")).metadata.finalizers).toBeUndefined();
      expect(await kube.get(GADGETS, metadata)).toBeUndefined();
      await eventually(() => story(opened)).toEqual(["MODIFIED a", "DELETED a"]);
      expect(opened.events[1].object.metadata.finalizers).toEqual([HOLD]);
    });

    test("a running pod has a grace period, which a later delete can only shorten", async () => {
      await runPod("a", { spec: { terminationGracePeriodSeconds: 600 } });
      const end = async (gracePeriodSeconds?) => {
        const { metadata } = (await remove(PODS, "a", { gracePeriodSeconds })).body;
        return [metadata.deletionGracePeriodSeconds, Date.parse(metadata.deletionTimestamp)];
      };
      const [grace, time] = await end();
      expect([grace, time > Date.now() + 300_000]).toEqual([600, true]);
      expect(await end(900)).toEqual([600, time]);
      expect(await end(500)).toEqual([500, time - 100_000]);
      expect(await label(PODS, "a", { still: "here" })).toEqual(await kube.get(PODS, at("a")));
      await end(0);
      expect(await kube.get(PODS, at("a"))).toBeUndefined();
    });

    test("a pod without a Node, or one that has finished, goes at once", async () => {
      const { spec, status } = await make(PODS, "a", { spec: { containers } });
      expect([spec.terminationGracePeriodSeconds, status.phase]).toEqual([30, "Pending"]);
      await runPod("b", { phase: "Succeeded" });
      const opened = await watch(PODS);
      for (const name of ["a", "b"]) await kube.delete(PODS, at(name));
      await eventually(() => story(opened)).toEqual(["MODIFIED a", "DELETED a", "MODIFIED b", "DELETED b"]);
    });

    test("a dependent goes with the last of its owners", async () => {
      const [gone, kept] = [ownerOf(await make(SECRETS, "gone")), ownerOf(await make(SECRETS, "kept"))];
      const own = (name, ...ownerReferences) => make(CONFIG_MAPS, name, { metadata: { ownerReferences } });
      await own("grandchild", ownerOf(await own("child", gone)));
      await own("shared", gone, kept);
      await own("of-a-namesake", { ...kept, uid: OTHER_UID });
      expect(await refusal(own("ruled-twice", ...[gone, kept].map((each) => ({ ...each, controller: true }))))).toBe(
        "422 Invalid metadata.ownerReferences",
      );
      await kube.delete(SECRETS, at("gone"));
      const left = async () => (await kube.list(CONFIG_MAPS, { namespace })).map(({ metadata }) => metadata);
      await collected(left).toMatchObject([{ name: "shared", ownerReferences: [{ name: "kept" }] }]);
    });

    test("a terminating namespace takes nothing new, and goes after its contents", async () => {
      await make(CONFIG_MAPS, "plain");
      await make(CONFIG_MAPS, "held", { metadata: { finalizers: [HOLD] } });
      await kube.delete(NAMESPACES, { name: namespace });
      const phase = async () => (await kube.get(NAMESPACES, { name: namespace }))?.status.phase;
      await collected(async () => namesOf(await kube.list(CONFIG_MAPS, { namespace }))).toEqual(["held"]);
      expect(await phase()).toBe("Terminating");
      const { code, status } = await errorOf(make(CONFIG_MAPS, "new"));
      expect([code, status.details.causes]).toMatchObject([403, [{ reason: "NamespaceTerminating" }]]);
      await release(CONFIG_MAPS, "held");
      await collected(phase).toBeUndefined();
    });
  });

  describe("evictions", () => {
    function evict(name, deleteOptions?) {
      const body = { apiVersion: "policy/v1", kind: "Eviction", metadata: at(name), deleteOptions };
      return kube.request({ method: "POST", path: pathOf(PODS, at(name), "eviction"), body });
    }
    const labels = { app: "web" };
    const counted = (healthy, name = "budget") => server.budgetCounts(BUDGETS, at(name), healthy);
    const makeBudget = (spec, name = "budget") =>
      make(BUDGETS, name, { spec: { selector: { matchLabels: labels }, ...spec } });

    test("an eviction is a graceful delete, with its options in the body", async () => {
      const pod = await runPod("a");
      expect(await errorOf(evict("a", { preconditions: { uid: OTHER_UID } }))).toSatisfy(isStale);
      expect(isGone(await errorOf(evict("none")), "none")).toBe(true);
      await evict("a", { dryRun: ["All"] });
      expect(await kube.get(PODS, at("a"))).toEqual(pod);
      const answer = await evict("a", { gracePeriodSeconds: 20, preconditions: { uid: pod.metadata.uid } });
      expect(answer).toMatchObject({ kind: "Status", status: "Success", code: 201 });
      expect(await kube.get(PODS, at("a"))).toMatchObject({
        metadata: { deletionGracePeriodSeconds: 20 },
        status: { conditions: [{ type: "Ready" }, { type: "DisruptionTarget", reason: "EvictionByEvictionAPI" }] },
      });
    });

    test("a budget keeps its minimum of healthy pods, and no others", async () => {
      for (const name of ["a", "b"]) await runPod(name, { labels });
      await runPod("unready", { labels, ready: "False" });
      await runPod("pending", { labels, ready: "False", phase: "Pending" });
      await makeBudget({ minAvailable: 1 });
      await counted(2);
      await evict("a");
      await counted(1);
      const error = await errorOf(evict("b"));
      expect(error).toSatisfy(isRefusedByBudget);
      expect(error.status.details.causes[0].message).toBe(
        "The disruption budget budget needs 1 healthy pods and has 1 currently",
      );
      for (const name of ["a", "unready", "pending"]) await evict(name);
      await setStatus(PODS, at("b"), { conditions: [{ type: "Ready", status: "False" }] });
      await counted(0);
      expect(await errorOf(evict("b"))).toSatisfy(isRefusedByBudget);
      await makeBudget({ minAvailable: 0 }, "second");
      expect(await refusal(evict("b"))).toBe("500");
    });

    test.each([{ maxUnavailable: 2 }, { minAvailable: "50%" }])(
      "%j counts from the workload's replicas",
      async (spec) => {
        const ownerReferences = [ownerOf(await makeWorkload(REPLICA_SETS, "web", 4), true)];
        for (const name of ["a", "b", "c"]) await runPod(name, { labels, ownerReferences });
        await makeBudget(spec);
        await counted(3);
        await evict("a");
        expect(await errorOf(evict("b"))).toSatisfy(isRefusedByBudget);
      },
    );
  });

  describe("Nodes", () => {
    test("a Node's pod CIDRs and provider ID are set once", async () => {
      const { metadata, spec } = await makeNode();
      expect(spec).toEqual({ taints: [{ key: "node.kubernetes.io/not-ready", effect: "NoSchedule" }] });
      const set = (spec) => kube.patch(NODES, metadata, { spec });
      expect(await refusal(set({ podCIDR: "10.0.0.0" }))).toBe("422 Invalid spec.podCIDRs[0]");
      expect(await refusal(set({ podCIDRs: ["10.0.0.0/24", "10.0.1.0/24"] }))).toBe("422 Invalid spec.podCIDRs");
      const given = { podCIDR: "10.0.0.0/24", providerID: "aws:///a/i-1" };
      expect((await set({ ...given, taints: [] })).spec).toEqual({ ...given, podCIDRs: [given.podCIDR] });
      expect(await refusal(set({ podCIDR: "10.0.1.0/24" }))).toBe("422 Invalid spec.podCIDRs");
      expect(await refusal(set({ podCIDR: null, podCIDRs: null }))).toBe("422 Invalid spec.podCIDRs");
      expect(await refusal(set({ podCIDRs: [given.podCIDR, "fd00::/64"] }))).toBe("422 Invalid spec.podCIDRs");
      expect(await refusal(set({ providerID: "aws:///a/i-2" }))).toBe("422 Invalid spec.providerID");
      expect(await refusal(set({ taints: [...spec.taints, ...spec.taints] }))).toBe("422 Invalid metadata.taints[1]");
    });

    test("a write to a Node's status lets metadata through, but not the spec", async () => {
      const { metadata, spec } = await makeNode();
      const addresses = [{ type: "InternalIP", address: "10.0.0.1" }];
      const patch = { metadata: { labels: { a: "1" } }, spec: { unschedulable: true }, status: { addresses } };
      const node = await kube.patch(NODES, metadata, patch, { subresource: "status" });
      expect([node.metadata.labels, node.spec, node.status.addresses]).toEqual([{ a: "1" }, spec, addresses]);
      expect(node.metadata.generation).toBeUndefined();
      expect((await kube.patch(NODES, metadata, { status: { addresses: null } })).status.addresses).toEqual(addresses);
    });
  });

  describe("Services", () => {
    const ports = [{ port: 80 }];
    const serve = (name, spec) => make(SERVICES, name, { spec });

    test("a Service gets defaults, which are its writer's, and an address, which is nobody's", async () => {
      const service = await serve("a", { ports, selector: { app: "a" } });
      const { clusterIP } = service.spec;
      expect(clusterIP).toMatch(/^10\.96\.\d+\.\d+$/);
      expect(service.spec).toEqual({
        ...{ type: "ClusterIP", sessionAffinity: "None", internalTrafficPolicy: "Cluster", selector: { app: "a" } },
        ...{ clusterIP, clusterIPs: [clusterIP], ipFamilies: ["IPv4"], ipFamilyPolicy: "SingleStack" },
        ports: [{ port: 80, protocol: "TCP", targetPort: 80 }],
      });
      expect(service.status).toEqual({ loadBalancer: {} });
      const port = { ".": {}, "f:port": {}, "f:protocol": {}, "f:targetPort": {} };
      expect(fieldsOf(service, "outboard")).toEqual({
        "f:spec": {
          ...{ "f:type": {}, "f:sessionAffinity": {}, "f:internalTrafficPolicy": {}, "f:selector": {} },
          "f:ports": { ".": {}, 'k:{"port":80,"protocol":"TCP"}': port },
        },
      });
    });

    test("an address is unique and fixed until its Service goes", async () => {
      const { clusterIP } = (await serve("a", { ports })).spec;
      expect((await serve("b", { ports })).spec.clusterIP).not.toBe(clusterIP);
      expect(
        (await kube.replace(SERVICES, { metadata: at("a"), spec: { ports: [{ port: 81 }] } })).spec.clusterIP,
      ).toBe(clusterIP);
      expect(await refusal(kube.patch(SERVICES, at("a"), { spec: { clusterIP: "None" } }))).toBe(
        "422 Invalid spec.clusterIPs[0]",
      );
      expect(await refusal(serve("c", { ports, clusterIP }))).toBe("422 Invalid spec.clusterIPs");
      await kube.delete(SERVICES, at("a"));
      await eventually(async () => (await serve("c", { ports, clusterIP })).spec.clusterIP).toBe(clusterIP);
    });

    test.each([
      [
        { clusterIP: "None", selector: { a: "1" } },
        { clusterIPs: ["None"], ipFamilies: ["IPv4"], ipFamilyPolicy: "SingleStack" },
      ],
      [{ clusterIP: "None" }, { ipFamilies: ["IPv4", "IPv6"], ipFamilyPolicy: "RequireDualStack" }],
      [{ ports, ipFamilyPolicy: "PreferDualStack" }, { ipFamilies: ["IPv4"] }],
      [{ ports, sessionAffinity: "ClientIP" }, { sessionAffinityConfig: { clientIP: { timeoutSeconds: 10_800 } } }],
    ])("%j is completed", async (spec, expected) => {
      expect((await serve("a", spec)).spec).toMatchObject(expected);
    });

    test.each([
      [{}, "spec.ports"],
      [{ ports, ipFamilies: ["IPv6"] }, "spec.ipFamilies[0]"],
      [{ ports, ipFamilyPolicy: "RequireDualStack" }, "spec.ipFamilyPolicy"],
      [{ ports, clusterIP: "192.0.2.1" }, "spec.clusterIPs"],
      [{ ports: [{ port: 80, nodePort: 30_001 }] }, "spec.ports[0].nodePort"],
      [{ ports: [{ port: 80, name: "a" }, { port: 81 }] }, "spec.ports[1].name"],
      [
        {
          ports: [
            { port: 80, name: "a" },
            { port: 81, name: "a" },
          ],
        },
        "spec.ports[1].name",
      ],
      [
        {
          ports: [
            { port: 80, name: "a" },
            { port: 80, name: "b" },
          ],
        },
        "spec.ports[1]",
      ],
    ])("%j is refused", async (spec, field) => {
      expect(await refusal(serve("a", spec))).toBe(`422 Invalid ${field}`);
    });

    test("node ports are allocated, kept, and dropped with the type that needed them", async () => {
      const wanted = { ports, type: "LoadBalancer", externalTrafficPolicy: "Local" };
      const { spec } = await serve("a", wanted);
      const [{ nodePort }] = spec.ports;
      expect([nodePort >= 30_000, spec.healthCheckNodePort >= 30_000, spec.allocateLoadBalancerNodePorts]).toEqual([
        true,
        true,
        true,
      ]);
      expect((await kube.replace(SERVICES, { metadata: at("a"), spec: wanted })).spec).toEqual(spec);
      expect(await refusal(serve("b", { type: "NodePort", ports: [{ port: 80, nodePort }] }))).toBe(
        "422 Invalid spec.ports[0].nodePort",
      );
      const named = await kube.patch(SERVICES, at("a"), {
        spec: { type: "ExternalName", externalName: "example.com" },
      });
      expect(named.spec).toEqual({
        ...{ type: "ExternalName", externalName: "example.com", sessionAffinity: "None" },
        ports: [{ port: 80, protocol: "TCP", targetPort: 80 }],
      });
    });

    test("an EndpointSlice has its defaults and its limits", async () => {
      const empty = await make(SLICES, "a", { addressType: "IPv4", endpoints: [], ports: [] });
      expect([empty.endpoints, empty.ports, empty.metadata.generation]).toEqual([null, null, 1]);
      const endpoint = { addresses: ["10.0.0.1"] };
      const filled = await kube.patch(SLICES, at("a"), { endpoints: [endpoint], ports });
      expect([filled.endpoints, filled.ports, filled.metadata.generation]).toEqual([
        [{ ...endpoint, conditions: {} }],
        [{ name: "", port: 80, protocol: "TCP" }],
        2,
      ]);
      expect(await refusal(kube.patch(SLICES, at("a"), { addressType: "IPv6", endpoints: [] }))).toBe(
        "422 Invalid addressType",
      );
      expect(await refusal(kube.patch(SLICES, at("a"), { endpoints: Array(1001).fill(endpoint) }))).toBe(
        "422 Invalid endpoints",
      );
    });
  });

  test.each([DEPLOYMENTS, GADGETS])("$plural are scaled through their subresource", async (kind) => {
    await (kind === GADGETS ? make(kind, "a", { spec: { replicas: 2 } }) : makeWorkload(kind, "a", 2));
    const { uid, resourceVersion, creationTimestamp } = (
      await setStatus(kind, at("a"), { replicas: 1, ...(kind === GADGETS && { selector: "app=a" }) })
    ).metadata;
    const scale = await kube.get(kind, at("a"), "scale");
    expect(scale).toEqual({
      ...{
        kind: "Scale",
        apiVersion: "autoscaling/v1",
        spec: { replicas: 2 },
        status: { replicas: 1, selector: "app=a" },
      },
      metadata: { ...at("a"), uid, resourceVersion, creationTimestamp },
    });
    const resize = (replicas) => kube.replace(kind, { ...scale, spec: { replicas } }, "scale");
    expect((await resize(0)).spec).toEqual({});
    expect(await kube.get(kind, at("a"))).toMatchObject({ metadata: { generation: 2 }, spec: { replicas: 0 } });
    expect(await refusal(resize(3))).toBe("409 Conflict");
    expect((await kube.patch(kind, at("a"), { spec: { replicas: 4 } }, { subresource: "scale" })).spec).toEqual({
      replicas: 4,
    });
    await kube.delete(kind, at("a"));
    expect(await kube.get(kind, at("a"), "scale")).toBeUndefined();
    expect(await refusal(resize(3))).toBe("404 NotFound");
  });

  describe("custom resources", () => {
    test("an object is pruned and defaulted by its schema, and served in every version", async () => {
      const free = { any: { thing: [1, ""] } };
      const spec = { unknown: 1, note: null, colour: null, parts: [{ name: "", unknown: 1 }], tags: {}, free };
      const gadget = await make(OLD_GADGETS, "a", { unknown: 1, spec });
      expect(Object.keys(gadget).sort()).toEqual(["apiVersion", "kind", "metadata", "spec"]);
      expect(gadget.spec).toEqual({ colour: "red", parts: [{ name: "", size: 1 }], tags: {}, free });
      expect(await kube.list(GADGETS, { namespace })).toEqual([{ ...gadget, apiVersion: GADGETS.apiVersion }]);
      expect((await label(GADGETS, "a", { a: "1" })).metadata.generation).toBe(1);
    });

    test("discovery lists groups, resources and subresources", async () => {
      const groupOf = async () => (await get("/apis")).body.groups.find(({ name }) => name === "contract.example.com");
      const versions = ["v1", "v1beta1"].map((version) => ({
        groupVersion: `contract.example.com/${version}`,
        version,
      }));
      await eventually(groupOf).toEqual({ name: "contract.example.com", versions, preferredVersion: versions[0] });
      async function described(path, ...names) {
        const { resources } = (await get(path)).body;
        return names
          .map((name) => resources.find((each) => each.name === name))
          .map((each) => `${each.kind} ${each.namespaced}`);
      }
      expect(await described("/api/v1", "nodes", "nodes/status", "pods/eviction")).toEqual([
        "Node false",
        "Node false",
        "Eviction true",
      ]);
      expect(await described("/apis/apps/v1", "statefulsets", "replicasets/scale")).toEqual([
        "StatefulSet true",
        "Scale true",
      ]);
      expect(await described(`/apis/${GADGETS.apiVersion}`, "gadgets", "gadgets/scale")).toEqual([
        "Gadget true",
        "Scale true",
      ]);
      expect((await get("/version")).body.major).toBe("1");
    });

    test("a custom kind's schema is published", async () => {
      const schemas = async () => (await get(`/openapi/v3/apis/${GADGETS.apiVersion}`)).body.components?.schemas;
      await eventually(schemas).toMatchObject({
        "com.example.contract.v1.Gadget": {
          ...GADGET_SCHEMA,
          "x-kubernetes-group-version-kind": [{ group: "contract.example.com", kind: "Gadget", version: "v1" }],
        },
      });
      expect((await get("/openapi/v3/apis/none.example.com/v1")).status).toBe(404);
    });

    test("a kind that is not served is a plain 404", async () => {
      const plain = { status: 404, body: "404 page not found\n" };
      for (const apiVersion of ["none.example.com/v1", GADGETS.apiVersion]) {
        const kind = resource(apiVersion, "None", "nones");
        expect(await page(kind)).toEqual(plain);
        expect(await kube.listIfServed(kind)).toEqual([]);
      }
      expect(await get("/apis/none.example.com/v1")).toEqual(plain);
    });

    test("deleting a CRD deletes its objects, then ends its watches, and then nothing serves it", async () => {
      await make(FADS, "held", { metadata: { finalizers: [HOLD] } });
      await make(FADS, "plain");
      const opened = await watch(FADS);
      const crd = { name: "fads.fads.example.com" };
      await kube.delete(CRDS, crd);
      await eventually(() => story(opened).sort()).toEqual(["DELETED plain", "MODIFIED held"]);
      expect(await refusal(make(FADS, "new"))).toBe("403 Forbidden");
      expect(opened.ended).toBe(false);
      await release(FADS, "held");
      await eventually(() => [opened.ended, story(opened).at(-1)]).toEqual([true, "DELETED held"]);
      await eventually(() => page(FADS)).toEqual({ status: 404, body: "404 page not found\n" });
      expect(await kube.get(CRDS, crd)).toBeUndefined();
    });
  });

  test("a user may do what its rules allow, and nothing else", async () => {
    const rule = (resources, verbs, more?) => ({ apiGroups: [""], resources, verbs, ...more });
    await server.authorize("limited", [
      rule(["nodes/status"], ["patch"]),
      rule(["configmaps"], ["get", "list", "patch"], { namespace, resourceNames: ["a", "new"] }),
    ]);
    const user = clientOf("limited");
    const [{ metadata }, made] = [await makeNode(), await make(CONFIG_MAPS, "a")];
    await user.patch(NODES, metadata, { status: {} }, { subresource: "status" });
    expect(await user.get(CONFIG_MAPS, at("a"))).toEqual(made);
    expect(await user.list(CONFIG_MAPS, { namespace, fieldSelector: "metadata.name=a" })).toHaveLength(1);
    expect((await user.request({ method: "GET", path: "/apis" })).kind).toBe("APIGroupList");
    const forbidden = [
      () => user.patch(NODES, metadata, { spec: {} }),
      () => user.get(CONFIG_MAPS, at("b")),
      () => user.get(CONFIG_MAPS, { namespace: "default", name: "a" }),
      () => user.list(CONFIG_MAPS, { namespace }),
      () =>
        user.patch(
          CONFIG_MAPS,
          at("new"),
          { apiVersion: "v1", kind: "ConfigMap", metadata: at("new") },
          { type: "apply" },
        ),
    ];
    for (const call of forbidden) expect(await refusal(call()), String(call)).toBe("403 Forbidden");
    expect(await server.watch({ method: "GET", path: pathOf(NODES) }, "limited")).toMatchObject({
      status: 403,
      body: {
        message:
          'nodes is forbidden: User "limited" cannot watch resource "nodes" in API group "" at the cluster scope',
      },
    });
    const may = async (resourceAttributes) =>
      (await user.create(REVIEWS, { metadata: {}, spec: { resourceAttributes } })).status.allowed;
    const right = { verb: "patch", resource: "nodes" };
    expect([await may({ ...right, subresource: "status" }), await may(right)]).toEqual([true, false]);
  });
});
