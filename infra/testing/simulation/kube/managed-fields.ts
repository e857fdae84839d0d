// Who owns which field, after an update and after a server-side apply.
import { add, claimsOf, difference, type FieldSet, has, isMember, type Path, remove } from "./field-set.ts";
import { type ApiObject, compare, equal, type Fields } from "./json.ts";
import { blankOf, type Kind } from "./kind.ts";
import { fromParts, partsOf, type Schema, schemaOfPart } from "./schema.ts";
import { failure } from "./status.ts";

type Entry = NonNullable<ApiObject["metadata"]["managedFields"]>[number];

export interface Manager {
  manager: string;
  subresource: string | undefined;
  /** Present for an apply. */
  applied?: { configuration: Fields; force: boolean };
}

const OWNED_METADATA = new Set(["f:labels", "f:annotations", "f:finalizers", "f:ownerReferences", "f:generateName"]);

function isTracked([top, field = ""]: Path): boolean {
  return top === "f:metadata" ? OWNED_METADATA.has(field) : top !== "f:apiVersion" && top !== "f:kind";
}

const setOf = (entry: Entry | undefined) => entry?.fieldsV1 as FieldSet | undefined;
const union = (set: FieldSet | undefined, paths: Path[]) => paths.reduce((all, path) => add(all, path), set);
const without = (set: FieldSet | undefined, paths: Path[]) => paths.reduce((all, path) => remove(all, path), set);

function split(object: ApiObject, { manager, subresource, applied }: Manager) {
  const operation = applied ? "Apply" : "Update";
  const entries = object.metadata.managedFields ?? [];
  const own = entries.find((e) => e.manager === manager && e.operation === operation && e.subresource === subresource);
  return { operation, own, others: entries.filter((entry) => entry !== own) };
}

/** A write to the object claims nothing in a status that has its own subresource, and the reverse. */
function claimed(kind: Kind, { subresource, applied }: Manager): FieldSet | undefined {
  const isWritable = ([top]: Path) => !kind.status || (top === "f:status") === (subresource === "status");
  const paths = claimsOf(applied?.configuration, kind.schema).filter((path) => isTracked(path) && isWritable(path));
  return union(undefined, paths);
}

/** The `managedFields` of an object that a manager has changed from `before`. */
export function managedFields(kind: Kind, before: ApiObject, after: ApiObject, by: Manager, time: string) {
  // An object that was created with no field at all is not tracked until its first apply.
  if (before.metadata.uid && !before.metadata.managedFields && !by.applied) return undefined;
  const all = difference(before, after, kind.schema);
  const [changed, removed] = [all.changed.filter(isTracked), all.removed.filter(isTracked)];
  const { operation, own, others } = split(before, by);
  if (by.applied && !by.applied.force) refuseConflicts(others, changed);
  const touched = [...changed, ...removed];
  const entries: Entry[] = others.map((entry) => {
    const fieldsV1 = without(setOf(entry), touched);
    return fieldsV1 === entry.fieldsV1 ? entry : { ...entry, fieldsV1 };
  });
  const isActive = (by.applied ? touched : changed).length > 0;
  entries.push({
    manager: by.manager,
    operation,
    apiVersion: kind.apiVersion,
    time: isActive ? time : own?.time,
    fieldsType: "FieldsV1",
    fieldsV1: by.applied ? claimed(kind, by) : union(without(setOf(own), removed), changed),
    subresource: by.subresource,
  });
  const kept = entries.filter(({ fieldsV1 }) => fieldsV1).sort(inOrder);
  if (equal(kept, before.metadata.managedFields)) return before.metadata.managedFields;
  return kept.length > 0 ? kept : undefined;
}

/** Before its first apply, the fields of an untracked object are given to a stand-in manager. */
export function tracked(kind: Kind, object: ApiObject, time: string): ApiObject {
  if (object.metadata.managedFields) return object;
  const by = { manager: "before-first-apply", subresource: undefined };
  return {
    ...object,
    metadata: { ...object.metadata, managedFields: managedFields(kind, blankOf(kind), object, by, time) },
  };
}

function inOrder(a: Entry, b: Entry): number {
  const first = compare(a.operation, b.operation) || compare(a.time, b.time);
  return first || compare(a.manager, b.manager) || compare(a.subresource, b.subresource);
}

function refuseConflicts(others: Entry[], changed: Path[]): void {
  const causes = others.flatMap((entry) =>
    changed
      .filter((path) => has(setOf(entry), path))
      .map((path) => ({
        reason: "FieldManagerConflict",
        message: `conflict with "${entry.manager}"`,
        field: path.map((id) => `.${id.slice(2)}`).join(""),
      })),
  );
  if (causes.length === 0) return;
  const list = causes.map(({ message, field }) => `${message}: ${field}`).join("\n");
  const message = `Apply failed with ${causes.length} conflict${causes.length > 1 ? "s" : ""}: ${list}`;
  throw failure(409, "Conflict", message, { causes });
}

/** The object with a configuration merged in, and without what its manager has dropped and nobody else owns. */
export function afterApply(kind: Kind, live: ApiObject, by: Manager): ApiObject {
  const { own, others } = split(live, by);
  const whole = merged(live, by.applied?.configuration, kind.schema);
  return pruned(whole, kind.schema, setOf(own), [claimed(kind, by), ...others.map(setOf)]) as ApiObject;
}

function merged(live: unknown, applied: unknown, schema: Schema | undefined): unknown {
  const [parts, given] = [partsOf(live, schema), partsOf(applied, schema)];
  if (!parts || !given) return applied;
  // The items that the configuration names take its order, and the others keep their places.
  const order = given.keys();
  const ids = [...parts.keys()].map((id) => (given.has(id) ? (order.next().value ?? id) : id));
  const partOf = (id: string) =>
    given.has(id) ? merged(parts.get(id), given.get(id), schemaOfPart(schema, id)) : parts.get(id);
  return fromParts(new Map([...ids, ...order].map((id) => [id, partOf(id)])), applied);
}

type Owners = (FieldSet | undefined)[];

function pruned(value: unknown, schema: Schema | undefined, last: FieldSet | undefined, owners: Owners): unknown {
  const parts = last && partsOf(value, schema);
  if (!parts) return value;
  for (const [id, part] of parts) {
    if (!last[id]) continue;
    const inner = owners.map((set) => set?.[id]);
    const isOwned = id === "f:metadata" || (id.startsWith("f:") ? inner.some(Boolean) : inner.some(isMember));
    if (isOwned) parts.set(id, pruned(part, schemaOfPart(schema, id), last[id], inner));
    else parts.delete(id);
  }
  return fromParts(parts, value);
}
