// From a zod schema to a CRD. test/e2e/children.test.ts gives such a CRD to a real API server.
import { expect, test } from "vitest";
import * as z from "zod";
import { crdFor } from "../../../infra/cluster/custom-resource.ts";
import { structuralSchemaOf } from "../../../infra/cluster/structural-schema.ts";

const fieldOf = (field) => JSON.parse(JSON.stringify(structuralSchemaOf(z.object({ field }), "spec").properties.field));
const tree = z.object({ children: z.array(z.lazy(() => tree)) });
const rules = { "x-kubernetes-validations": [{ rule: "self == oldSelf" }] };

test.each([
  [
    z.int().min(1).default(3).describe("How many"),
    { type: "integer", minimum: 1, default: 3, description: "How many" },
  ],
  [z.string().nullable().meta(rules), { type: "string", nullable: true, ...rules }],
  [z.union([z.literal("a"), z.literal("b")]), { type: "string", enum: ["a", "b"] }],
  [z.union([z.int(), z.string()]), { "x-kubernetes-int-or-string": true }],
  [z.record(z.string(), z.boolean()), { type: "object", additionalProperties: { type: "boolean" } }],
  [z.record(z.string(), z.unknown()), { type: "object", "x-kubernetes-preserve-unknown-fields": true }],
  [z.strictObject({}), { type: "object", properties: {} }],
  [z.string().startsWith("a").endsWith("z"), { type: "string", allOf: [{ pattern: "^a.*" }, { pattern: ".*z$" }] }],
])("field %# keeps its meaning", (field, expected) => expect(fieldOf(field)).toEqual(expected));

test.each([
  [z.string().refine(Boolean), "spec.field has a refine"],
  [z.array(z.object({ a: z.int() }).superRefine(() => {})), "spec.field[] has a refine"],
  [z.string().refine(Boolean).describe("described").optional(), "spec.field has a refine"],
  [z.union([z.object({ a: z.int() }), z.object({ b: z.int() })]), "untagged union"],
  [z.union([z.string(), z.boolean()]), "untagged union"],
  [z.string().trim(), "changes its value"],
  [z.string().transform(Number), "changes its value"],
  [z.coerce.number(), "changes its value"],
  [z.string().catch("x"), "is a catch"],
  [z.tuple([z.int()]), "is a tuple"],
  [z.string().regex(/a/i), "with flags"],
  [z.string().regex(/(?!a)./), "lookaround"],
  [z.record(z.enum(["a"]), z.int()), "limits a record's keys"],
  [z.object({ a: z.int() }).catchall(z.int()), "catchall"],
  [tree, "refers to itself"],
])("field %# is refused, since %s", (field, cause) => expect(() => fieldOf(field)).toThrow(cause));

test("a spec with a required field is required, and any other gets its defaults though it is left out", () => {
  const rootOf = (spec) =>
    crdFor({ apiVersion: "a.b/v1", kind: "C", plural: "cs", spec }).spec.versions[0].schema.openAPIV3Schema;
  expect(rootOf(z.object({ a: z.int() })).required).toEqual(["spec"]);
  expect(rootOf(z.object({ a: z.int().default(1) })).properties.spec.default).toEqual({});
});
