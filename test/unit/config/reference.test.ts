import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { z } from "zod";
import { loadConfig } from "../../../infra/config.ts";
import { controllersOf } from "../../../infra/controllers/registry.ts";
import { packagePath } from "../../../infra/root.ts";
import { flag, section, withDefault } from "../../../shared/config/fields.ts";
import { configSchema } from "../../../shared/config/schema.ts";

// The loader also takes a bare key for a mapping, a joined string for a list, and quoted numbers and flags.
const ALSO = { object: "null", array: "string", integer: "string", boolean: "string" };

const withDryRun = ({ settings }) => section({ ...settings.def.out.shape, dryRun: withDefault(flag(), false) });
const builtIn = controllersOf({}).flatMap(({ controller }) => (controller.settings ? controller : []));

const jsonSchema = z.toJSONSchema(configSchema(builtIn, withDryRun), {
  io: "input",
  target: "draft-7",
  override({ jsonSchema: schema }) {
    if (ALSO[schema.type] && schema.items?.properties === undefined) schema.type = [schema.type, ALSO[schema.type]];
  },
});
jsonSchema.patternProperties = { "^x-": {} };
// A controller of one's own brings a key that this schema cannot know.
for (const scope of [jsonSchema, jsonSchema.properties.clusters.items])
  scope.additionalProperties = { type: ["object", "null"] };
jsonSchema.properties.concurrency.additionalProperties = jsonSchema.properties.concurrency.properties.clusters;

const keysIn = ({ properties = {}, items }) =>
  items ? keysIn(items) : Object.entries(properties).flatMap(([key, schema]) => [key, ...keysIn(schema)]);

test("the published JSON Schema is the loader's (update it with npm test -- -u)", async () => {
  await expect(`${JSON.stringify(jsonSchema, undefined, 2)}\n`).toMatchFileSnapshot(
    packagePath("docs/outboard.schema.json"),
  );
});

test("the reference names every key", () => {
  const reference = readFileSync(packagePath("docs/reference/configuration.md"), "utf8");
  expect(keysIn(jsonSchema).length).toBeGreaterThan(40);
  expect(keysIn(jsonSchema).filter((key) => !new RegExp(`[\`.]${key}[\`.]`).test(reference))).toEqual([]);
});

test.each(readdirSync(packagePath("docs/examples")).filter((name) => name.endsWith("outboard.yaml")))(
  "%s loads",
  (name) => {
    expect(loadConfig(packagePath("docs/examples", name)).clusters).not.toEqual([]);
  },
);
