// Loading the operator's own controllers.

import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { parse } from "yaml";
import { describeDeployment } from "../../../infra/cluster/describe.ts";
import { crdsFor, describeSkipped, installationOf } from "../../../infra/cluster/manifests.ts";
import { parseConfig } from "../../../infra/config.ts";
import { packagePath } from "../../../infra/root.ts";

const root = mkdtempSync(join(tmpdir(), "outboard-controllers-"));
afterAll(() => rmSync(root, { recursive: true }));

const FOR = 'for: { apiVersion: "example.com/v1", kind: "Greeting", plural: "greetings" }, reconcile() {}';
const CRD = readFileSync(packagePath("test/fixtures/controllers/greeting.crd.yaml"), "utf8");
const controller = (fields = "", name = "mine") => `import { defineController } from "outboard-k8s/controller";
import * as z from "zod/mini";
export default defineController({ name: "${name}", ${FOR}, ${fields} });`;

function load(files, settings = {}, controllers = [`./${Object.keys(files)[0]}`]) {
  const dir = mkdtempSync(join(root, "project-"));
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, name)), { recursive: true });
    writeFileSync(join(dir, name), text);
  }
  const config = parseConfig({ controllers, clusters: [{ name: "east", mine: settings }] }, join(dir, "outboard.yaml"));
  return { config, description: describeDeployment(config) };
}

test.each([
  ["TypeScript", { "a.ts": `const n: number = 1;\n${controller()}` }],
  ["an ES module", { "a.mjs": controller() }],
  ["CommonJS", { "a.cjs": `module.exports = { name: "mine", ${FOR} };` }],
])("%s loads, and gets dryRun for nothing", (_, files) => {
  const { config, description } = load(files, null);
  expect([config.clusters[0].mine, description.controllers]).toEqual([{ dryRun: false }, ["clusters", "mine"]]);
});

test("a package loads by name, and its CRD is found beside the file that declares it", () => {
  const files = {
    "node_modules/@acme/mine/package.json": JSON.stringify({ type: "module", exports: { import: "./index.js" } }),
    "node_modules/@acme/mine/index.js": 'export { default } from "./lib/mine.js";',
    "node_modules/@acme/mine/lib/mine.js": controller('crds: ["./crd.yaml"]'),
    "node_modules/@acme/mine/lib/crd.yaml": CRD,
  };
  const { config, description } = load(files, {}, ["@acme/mine"]);
  const [{ spec }] = crdsFor(config.clusters[0], config);
  expect(spec.versions[0].schema.openAPIV3Schema.properties.status.properties).toHaveProperty("conditions");
  expect(description.profiles[0].rules.mine).toContainEqual({
    apiGroups: ["example.com"],
    resources: ["greetings/status"],
    verbs: ["update"],
  });
  expect(JSON.stringify(description)).not.toContain(root);
});

test.each([
  ["a syntax error", "export default {", /a\.ts: it does not compile at a\.ts:1:\d+/],
  ["a missing import", 'import "./gone.ts";', /a\.ts: it does not compile .*Could not resolve "\.\/gone\.ts"/],
  ["a throw", 'throw new Error("boom");', /a\.ts: loading it threw: boom, at a\.ts:1:7/],
  ["no default export", "export const a = 1;", /a\.ts: its default export must be a controller/],
  ["a built-in's name", controller("", "podCidrs"), /a\.ts: another controller is named podCidrs/],
  ["a key's name", controller("", "region"), /a\.ts: the name region is reserved/],
  ["the watcher's name", controller("", "watcher"), /a\.ts: the name watcher is reserved/],
  ["an object's own name", controller("", "constructor"), /a\.ts: the name constructor is reserved/],
  ["a name with a hyphen", controller("", "my-own"), /a\.ts: name: must be a name in camelCase/],
  ["a misspelt field", controller("finalise() {}"), /a\.ts: finalise: unknown key; did you mean "finalize"/],
  [
    "a kind without its plural",
    controller('owns: [{ apiVersion: "v1", kind: "Pod" }]'),
    /a\.ts: owns\[0\]\.plural: is missing/,
  ],
  ["nothing to call", 'export default { name: "mine" };', /a\.ts: nothing would ever call it/],
  ["a missing CRD", controller('crds: ["./gone.yaml"]'), /a\.ts: it names \.\/gone\.yaml, which is not in/],
  ["a CRD that is none", controller('crds: ["./a.ts"]'), /a\.ts: \.\/a\.ts: /],
  ["rights that throw", controller('rbac() { throw new Error("boom"); }'), /a\.ts: rbac threw: boom/],
  [
    "another's partition",
    controller('table: { write: ["ipam#mine"] }'),
    /a\.ts: the table partition ipam#mine belongs to podCidrs/,
  ],
  ["the runtime's partition", controller('table: { read: ["state#other#*"] }'), /belongs to the runtime/],
  ["a file that is not there", controller('files: ["./gone.txt"]'), /a\.ts: it names \.\/gone\.txt/],
  ["a schedule that nothing takes", controller('schedules: [{ name: "a", cron: "* * * * *" }]'), /needs reconcileKey/],
  ...['cron: "0 0 3 * * *"', 'cron: "0 0 30 2 *"', 'cron: "0 3 * * *", timeZone: "Mars/Olympus"'].map((fields) => [
    `the schedule ${fields}`,
    controller(`reconcileKey() {}, schedules: [{ name: "a", ${fields} }]`),
    /a\.ts: schedules\[0\]: must have five cron fields/,
  ]),
  [
    "a schema that no CRD can hold",
    `import { customResource } from "outboard-k8s/controller";
    ${controller('owns: [customResource({ apiVersion: "a.b/v1", kind: "C", plural: "cs", spec: z.object({ at: z.date() }) })]')}`,
    /a\.ts: the schema of C: spec\.at is a Date/,
  ],
  ["every partition", controller('table: { write: ["*"] }'), /table\.write\[0\]: must be a partition key/],
])("%s is refused, with the file and the cause", (_, source, message) => {
  expect(() => load({ "a.ts": source })).toThrow(message);
});

test("so are a missing file, two controllers of one name, and a CRD for another version", () => {
  expect(() => load({}, {}, ["./gone.ts"])).toThrow(/\.\/gone\.ts: there is no such file/);
  expect(() => load({ "a.ts": controller(), "b.ts": controller() }, {}, ["./a.ts", "./b.ts"])).toThrow(
    /b\.ts: another controller is named mine/,
  );
  expect(() =>
    load({ "a.ts": controller('crds: ["crd.yaml"]'), "crd.yaml": CRD.replace("name: v1", "name: v2") }),
  ).toThrow(/a\.ts: for names greetings of example\.com\/v1, which its CRD/);
});

test.each([
  [
    "z.object({ salute: z.string() })",
    { salute: 1 },
    /clusters\[0\]\.mine\.salute: .*expected string.* \(for the controller in a\.ts\)/,
  ],
  ["z.object({ salute: z.optional(z.string()) })", { saulte: "x" }, /mine\.saulte: unknown key; did you mean "salute"/],
  ["z.object({})", { dryrun: true }, /mine\.dryrun: unknown key; did you mean "dryRun"/],
  ["z.object({})", { dryRun: "maybe" }, /mine\.dryRun: must be true or false/],
  ["z.object({})", "on", /mine: must be a mapping/],
  ["z.object({ at: z.coerce.date() })", { at: "2020-01-01" }, /plain JSON/],
  ["z.object({}).check(z.refine(async () => true))", {}, /asynchronous/],
  [
    '{ "~standard": { validate: () => ({ issues: [{ message: "no", path: [{ key: "deep" }] }] }) } }',
    {},
    /mine\.deep: no/,
  ],
])("the settings schema %s refuses %j", (schema, settings, message) => {
  expect(() => load({ "a.ts": controller(`settings: ${schema}`) }, settings)).toThrow(message);
});

test("a published bundle gives its CRDs as they are, and the rest is named as skipped", () => {
  const published = CRD.replace("metadata:", "metadata:\n  annotations: { api-approved.kubernetes.io: yes }");
  const policy =
    "apiVersion: admissionregistration.k8s.io/v1\nkind: ValidatingAdmissionPolicy\nmetadata: { name: safe }";
  const { config } = load({
    "a.ts": controller('crds: ["all.yaml"]'),
    "all.yaml": `${policy}\n---\n${published}\n---\n`,
  });
  const installation = installationOf(config.clusters[0], config);
  expect(installation.crds.map(({ spec }) => spec)).toEqual([parse(published).spec]);
  expect(describeSkipped(installation)).toEqual([expect.stringContaining("skipped: ValidatingAdmissionPolicy safe")]);
});

test("a secret that is typed in place of a reference is refused, and not repeated", () => {
  const source = `import { secretRef } from "outboard-k8s/controller";\n${controller("settings: z.object({ token: secretRef() })")}`;
  expect(() => load({ "a.ts": source }, { token: "hunter2" })).toThrow(
    /^(?!.*hunter2).*token: must be \{ fromSecretsManager/s,
  );
  expect(() => load({ "a.ts": source }, { token: { fromSecretsManager: "prod/*" } })).toThrow(/without wildcards/);
});
