import { expect, test } from "vitest";
import { z } from "zod";
import { eventDetail, objectDetail } from "../../../functions/forward/detail.ts";
import { CREATED, DELETED, EVENT, SOURCE, UNMATCHED, UPDATED } from "../../../functions/forward/public.ts";
import { DEPLOYMENT_RATE, grant, WINDOW_MS } from "../../../functions/forward/rate.ts";
import { kindIdOf } from "../../../functions/forward/rules.ts";
import { sightingOf } from "../../../functions/forward/sighting.ts";
import { parseConfig } from "../../../infra/config.ts";
import { packagePath } from "../../../infra/root.ts";

const load = (...rules) => parseConfig({ clusters: [{ name: "east", forward: { rules } }] }, "outboard.yaml");
const SECRET = { apiVersion: "v1", kind: "Secret" };
const DEPLOYMENT = { apiVersion: "apps/v1", kind: "Deployment" };
const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";

test.each([
  ...["data", "data.key", "stringData", "metadata", "metadata.annotations", `metadata.annotations.${LAST_APPLIED}`].map(
    (path) => [[{ ...SECRET, fields: [path] }], "could hold a Secret's value"],
  ),
  [[{ apiVersion: "v1", kind: "Other", plural: "secrets", fields: ["data"] }], "could hold a Secret's value"],
  [[{ ...DEPLOYMENT, fields: ["spec.containers[*].image"] }], "it passes through lists"],
  [[{ ...DEPLOYMENT, fields: [".spec"] }], "a path with only dots"],
  [[{ ...DEPLOYMENT, fields: [] }], "name a field"],
  [[{ ...DEPLOYMENT, feilds: ["spec"] }], 'did you mean "fields"'],
  [[{ kind: "Deployment" }], "an API version"],
  [[{ ...DEPLOYMENT, apiVersion: "apps" }], "an API version"],
  [[{ ...DEPLOYMENT, kind: "deployments" }], "a kind such as"],
  [[{ ...DEPLOYMENT, labelSelector: "a b" }], "a label selector"],
  [[{ ...DEPLOYMENT, fieldSelector: "Warning" }], "a field selector"],
  [[DEPLOYMENT, { ...DEPLOYMENT, apiVersion: "apps/v2" }], "must be apps/v1"],
  [[{ apiVersion: "v1", kind: "Event", fields: ["reason"] }], "does not apply to Events"],
  [[{ apiVersion: "events.k8s.io/v1", kind: "Event" }], "must be v1"],
  [["Deployment"], "must be a mapping"],
  [[], "is empty"],
])("the rules %j are refused: %s", (rules, message) => expect(() => load(...rules)).toThrow(message));

test("plurals follow from kinds", () => {
  const kinds = ["Pod", "Ingress", "NetworkPolicy", "Gateway", "Endpoints"];
  const plurals = ["pods", "ingresses", "networkpolicies", "gateways", "endpoints"];
  expect(kinds.map((kind) => kindIdOf({ apiVersion: "v1", kind }))).toEqual(plurals);
});

const see = (content, fields, metadata = {}) =>
  sightingOf({ ...content, metadata: { name: "web", uid: "u", ...metadata } }, [{ ...DEPLOYMENT, fields }]);

test("a path passes through lists and through keys with dots", () => {
  const spec = { replicas: 0, containers: [{ name: "a", image: "a:1" }, { name: "b" }] };
  const paths = ["spec.replicas", "spec.containers.image", "spec.none", "metadata.labels.app.kubernetes.io/name"];
  expect(see({ spec }, paths, { labels: { "app.kubernetes.io/name": "web", app: "x" } }).fields).toEqual({
    spec: { replicas: 0, containers: [{ image: "a:1" }, {}] },
    metadata: { labels: { "app.kubernetes.io/name": "web" } },
  });
});

test("literal env values, copies and embedded Secrets are redacted however they are named, and still count as changes", () => {
  const valueFrom = { secretKeyRef: { name: "db", key: "password" } };
  const sighting = (value, paths) => {
    const containers = [
      {
        env: [
          { name: "A", value },
          { name: "B", valueFrom },
        ],
      },
    ];
    const spec = { containers, env: { A: value }, extraEnv: [`A=${value}`], manifest: { ...SECRET, data: { value } } };
    return see({ spec }, paths, { annotations: { [LAST_APPLIED]: value } });
  };
  const paths = ["spec", "spec.containers.env.value", "spec.manifest.data", `metadata.annotations.${LAST_APPLIED}`];
  for (const path of [...paths, "metadata"]) {
    expect(JSON.stringify(sighting("hunter2", [path]))).not.toContain("hunter2");
    expect(sighting("hunter2", [path]).named).not.toEqual(sighting("hunter3", [path]).named);
  }
  expect(sighting("x", ["spec"]).fields.spec.containers[0].env).toEqual([
    { name: "A", value: "[redacted]" },
    { name: "B", valueFrom },
  ]);
});

test("not even a digest depends on a Secret's value", () => {
  const sighting = (value) =>
    sightingOf({ metadata: { name: "a", uid: "u", annotations: { copy: value } }, data: { value } }, [SECRET]);
  expect(sighting("a")).toEqual(sighting("b"));
});

test("of too many labels, only those of the selector are kept", () => {
  const labels = Object.fromEntries(Array.from({ length: 5000 }, (_, i) => [`label-${i}`, "x"]));
  const rule = { ...DEPLOYMENT, labelSelector: "label-7 in (x)" };
  const { labels: kept, isTruncated } = sightingOf({ metadata: { name: "a", uid: "u", labels } }, [rule]);
  expect([kept, isTruncated]).toEqual([{ "label-7": "x" }, true]);
});

test("clusters in a storm share the deployment's rate equally, and leave room for a quiet one", () => {
  const capacity = (DEPLOYMENT_RATE * WINDOW_MS) / 1000;
  let usages = {};
  const sent = (cluster, events, window) => {
    const granted = grant(usages, cluster, 100, Array(events).fill(1), 1e12 + window * WINDOW_MS);
    usages = granted.usages;
    return granted.turns.filter((turn) => turn === undefined).length;
  };
  const storm = (window) => ["a", "b", "c", "constructor"].map((cluster) => sent(cluster, 500, window));
  expect(storm(0)).toEqual([capacity, 0, 0, 0]);
  expect([...storm(1), sent("quiet", 5, 1)]).toEqual([40, 40, 40, 40, 5]);
  // Its clock lags.
  expect(sent("a", 1, 0)).toBe(0);
  expect([sent("a", 500, 100), Object.keys(usages)]).toEqual([capacity, ["a"]]);
});

test("the JSON Schema is that of the exported types", async () => {
  const event = (types, detail) => z.object({ source: z.literal(SOURCE), "detail-type": z.enum(types), detail });
  const all = z.union([event([CREATED, UPDATED, DELETED, UNMATCHED], objectDetail), event([EVENT], eventDetail)]);
  const schema = z.toJSONSchema(all, { io: "input", target: "draft-7" });
  await expect(`${JSON.stringify(schema, undefined, 2)}\n`).toMatchFileSnapshot(
    packagePath("docs/forward.schema.json"),
  );
});
