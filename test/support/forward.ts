// A consumer of forwarded events, as the guide describes one.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { z } from "zod";
import { packagePath } from "../../infra/root.ts";

let schema;

/** Each event as `{ type, ...detail }`, checked against the published JSON Schema. */
export function forwarded({ published }) {
  schema ??= z.fromJSONSchema(JSON.parse(readFileSync(packagePath("docs/forward.schema.json"), "utf8")));
  return published
    .filter(({ type }) => type.startsWith("Kubernetes "))
    .map(({ type, detail, at }) => {
      schema.parse({ source: "outboard.forward", "detail-type": type, detail });
      return { ...detail, is: type.split(" ").at(-1), at };
    });
}

/** Such as `Updated web`. */
export const told = (source) => forwarded(source).map(({ is, name }) => `${is} ${name}`);

/**
 * What a consumer knows of each object, by `cluster/name`. It throws if one id stands for two events, or if an object's
 * events do not follow on from each other.
 */
export function replay(events) {
  const byId = new Map();
  for (const { at: _, ...event } of events) {
    assert.deepEqual(event, byId.get(event.id) ?? event);
    byId.set(event.id, event);
  }
  const known = {};
  for (const event of [...byId.values()].sort((a, b) => a.sequence - b.sequence)) {
    const { is, uid, fields, previous } = event;
    const key = `${event.cluster.name}/${event.name}`;
    assert.deepEqual(known[key], is === "Created" ? undefined : { uid, fields: previous }, `${is} ${key}`);
    if (fields) known[key] = { uid, fields };
    else delete known[key];
  }
  return known;
}
