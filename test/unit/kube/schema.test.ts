import { expect, test, vi } from "vitest";
import { isStoredAlready, pruned, schemaOf } from "../../../shared/kube/schema.ts";

const text = { type: "string" };
const object = (properties, more = {}) => ({ type: "object", properties, ...more });
const WIDGET = object(
  {
    list: { type: "array", items: object({ a: text }) },
    map: { type: "object", additionalProperties: object({ a: text }) },
    open: object({ closed: object({}) }, { "x-kubernetes-preserve-unknown-fields": true }),
    builtIn: { allOf: [{ $ref: "#/components/schemas/other" }] },
    empty: text,
  },
  { "x-kubernetes-group-version-kind": [{ group: "example.com", kind: "Widget" }] },
);

test("pruning drops what the API server would, and nothing else", () => {
  const both = { a: "1", b: "2" };
  const kept = { metadata: both, builtIn: both };
  const given = { list: [both], map: { k: both }, open: { closed: both, k: both }, empty: null, constructor: "x" };
  expect(pruned(WIDGET, { ...kept, ...given })).toEqual({
    ...kept,
    list: [{ a: "1" }],
    map: { k: { a: "1" } },
    open: { closed: {}, k: both },
  });
  expect(pruned(undefined, given)).toBe(given);
});

test("the schema is asked for only when dropped fields could explain a difference", async () => {
  const schema = vi.fn(async () => WIDGET);
  const isStored = (list) => isStoredAlready({ list }, { list: [{ a: "1" }] }, schema);
  expect([await isStored([{ a: "1" }]), await isStored([{ a: "2", b: "2" }]), await isStored([])]).toEqual([
    true,
    false,
    false,
  ]);
  expect(schema).not.toHaveBeenCalled();
  expect(await isStored([{ a: "1", b: "2" }])).toBe(true);
  expect(await isStoredAlready({ empty: "new" }, {}, schema)).toBe(false);
});

test("a schema is kept for each cluster, and a failure to read it is not", async () => {
  const request = vi.fn(async () => ({ components: { schemas: { other: text, widget: WIDGET } } }));
  request.mockRejectedValueOnce(new Error("down"));
  const kind = { apiVersion: "example.com/v1", kind: "Widget", plural: "widgets" };
  const ask = (name) => schemaOf({ cluster: { name }, kube: { request }, once: (_, load) => load() }, kind);
  expect([await ask("a"), await ask("a"), await ask("a"), await ask("b")]).toEqual([undefined, WIDGET, WIDGET, WIDGET]);
  expect(request).toHaveBeenCalledTimes(3);
});
