// What a configuration with a canary is refused for, and what it deploys.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { describeCrds, describeDeployment } from "../../../infra/cluster/describe.ts";
import { narrowingsIn } from "../../../infra/cluster/narrowing.ts";
import { parseConfig } from "../../../infra/config.ts";
import { partsOf, profileIn } from "../../../shared/fleet/description.ts";

const dir = mkdtempSync(join(tmpdir(), "outboard-canary-"));
afterAll(() => rmSync(dir, { recursive: true }));

const crdOf = (spec, version = {}) => ({
  apiVersion: "apiextensions.k8s.io/v1",
  kind: "CustomResourceDefinition",
  metadata: { name: "things.example.com" },
  spec: {
    ...{ group: "example.com", scope: "Namespaced", names: { kind: "Thing", plural: "things" } },
    versions: [
      {
        name: "v1",
        served: true,
        storage: true,
        schema: { openAPIV3Schema: { type: "object", properties: { spec } } },
        ...version,
      },
    ],
  },
});
const object = (properties, more = {}) => ({ type: "object", properties, ...more });
const SIZE = { size: { type: "integer" } };
const FREE = { "x-kubernetes-preserve-unknown-fields": true };
let written = 0;

function write(fields = "", spec = object(SIZE)) {
  const name = `v${written++}`;
  writeFileSync(join(dir, `${name}.json`), JSON.stringify(crdOf(spec)));
  const kind = `{ apiVersion: "example.com/v1", kind: "Thing", plural: "things" }`;
  writeFileSync(
    join(dir, `${name}.js`),
    `export default { name: "things", crds: ["./${name}.json"], for: ${kind}, reconcile() {}, ${fields} };`,
  );
  return `./${name}.js`;
}

const stable = write();
const clusters = [
  { name: "dev", labels: { env: "dev" }, things: {} },
  { name: "prod", things: {} },
];
const parse = (canary, rest = {}) =>
  parseConfig(
    { controllers: [{ use: stable, canary: { selector: "env=dev", ...canary } }], clusters, ...rest },
    join(dir, "outboard.yaml"),
  );

test.each([
  [() => ({ use: stable }), /it is its own canary/],
  [() => ({ use: "./none.js" }), /no such file/],
  [() => ({ use: write(), selector: "env in dev" }), /controllers\[0\]\.canary\.selector/],
  [() => ({ use: write(), selector: "env=dve" }), /selects no cluster where things runs/],
  [() => ({ use: write(), weight: 5 }), /controllers\[0\]\.canary.*weight/],
  [() => ({ use: write(`name: "other"`) }), /must have that name, and not other/],
  [() => ({ use: write(`scope: "fleet"`) }), /the same scope/],
  [() => ({ use: write("", object({})) }), /Thing v1: spec.size is dropped/],
])("a canary is refused with the cause: %#", (canary, cause) => {
  expect(() => parse(canary())).toThrow(cause);
});

test("only the selected clusters get the canary's CRD and rights, whether they are listed or have joined", () => {
  const use = write(
    `owns: [{ apiVersion: "v1", kind: "Secret", plural: "secrets" }]`,
    object({ ...SIZE, colour: { type: "string" } }),
  );
  const config = parse({ use }, { groups: [{ name: "all", selector: "joined", things: {} }] });
  const [description, { crds, byProfile }] = [describeDeployment(config), describeCrds(config)];
  const has = (indexes) => [
    /colour/.test(JSON.stringify(indexes.flatMap((i) => byProfile[i]).map((i) => crds[i]))),
    /secrets/.test(JSON.stringify(indexes.map((i) => description.profiles[i].rules))),
  ];
  const listed = (name) => [description.profiles.indexOf(profileIn(description, name))];
  const joined = (labels) => partsOf(description, { things: "all" }, labels);
  expect([listed("dev"), joined({ env: "dev" }), listed("prod"), joined({})].map(has)).toEqual([
    [true, true],
    [true, true],
    [false, false],
    [false, false],
  ]);
  expect(description.config).not.toHaveProperty("withCanaries");
});

test.each([
  [object(SIZE), object({ size: { type: "number", description: "new" }, colour: { type: "string" } }), []],
  [object(SIZE), object({}, FREE), []],
  [{ enum: ["a"], maxLength: 3 }, { enum: ["a", "b"], maxLength: 4, nullable: true }, []],
  [object(SIZE, { required: ["size"] }), object(SIZE), []],
  [object(SIZE), object({ size: { type: "string" } }), ["spec.size is narrowed by type"]],
  [object(SIZE), object(SIZE, { required: ["size"] }), ["spec is narrowed by required"]],
  [{ enum: ["a", "b"] }, { enum: ["a"], pattern: "a" }, ["spec is narrowed by enum", "spec is narrowed by pattern"]],
  [{ minimum: 1 }, { minimum: 2, maximum: 9 }, ["spec is narrowed by minimum", "spec is narrowed by maximum"]],
  [object({}, FREE), object({}), ["spec is narrowed by x-kubernetes-preserve-unknown-fields"]],
  [
    object({}, FREE),
    object(SIZE, FREE),
    ["spec.size is narrowed by type", "spec.size is narrowed by x-kubernetes-preserve-unknown-fields"],
  ],
  [{ items: object(SIZE) }, { items: object({}) }, ["spec[].size is dropped"]],
  [{ additionalProperties: object(SIZE) }, { additionalProperties: object({}) }, ["spec.*.size is dropped"]],
  [{}, { "x-kubernetes-validations": [{ rule: "self.size > 0" }] }, ["spec is narrowed by x-kubernetes-validations"]],
])("from %j to %j", (before, after, expected) => {
  expect(narrowingsIn([crdOf(before)], [crdOf(after)])).toEqual(expected.map((text) => `Thing v1: ${text}`));
});

test("a CRD, a version and a subresource may not go either", () => {
  const before = [crdOf({}, { subresources: { status: {} } })];
  expect([[], [crdOf({}, { name: "v2" })], [crdOf({})]].flatMap((after) => narrowingsIn(before, after))).toEqual([
    "things.example.com is dropped",
    "Thing v1 is no longer served",
    "Thing v1: the subresource status is dropped",
  ]);
});
