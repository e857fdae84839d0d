// What etcd and the watch cache hold: the objects, and their recent changes under one counter.
import { type ApiObject, compare, freeze } from "./json.ts";
import { inVersion, type Kind } from "./kind.ts";

/** As in the real watch cache, old changes go even if nobody compacts. */
const MAX_HISTORY = 20_000;

export type ChangeType = "ADDED" | "MODIFIED" | "DELETED";

export interface Change {
  type: ChangeType;
  version: number;
  kind: Kind;
  /** After a deletion: the last state, with the deletion's version. */
  object: ApiObject;
  before: ApiObject | undefined;
  user: string | undefined;
}

/** The objects of one resource, in all its versions. */
export class Collection {
  readonly #namespaces = new Map<string, Map<string, ApiObject>>();
  #history: Change[] = [];
  /** The oldest version from which a list or a watch can start. */
  oldest = 0;

  get(namespace: string | undefined, name: string): ApiObject | undefined {
    return this.#namespaces.get(namespace ?? "")?.get(name);
  }

  /** Those of one namespace or of all, in no particular order. */
  all(namespace?: string, wanted: (object: ApiObject) => boolean = () => true): ApiObject[] {
    const found: ApiObject[] = [];
    for (const objects of namespace ? [this.#namespaces.get(namespace)] : this.#namespaces.values()) {
      for (const object of objects?.values() ?? []) if (wanted(object)) found.push(object);
    }
    return found;
  }

  /** The wanted objects as they were at a version, in the order of their keys in etcd. */
  at(version: number, namespace: string | undefined, wanted: (object: ApiObject) => boolean): ApiObject[] {
    const objects = new Set(this.all(namespace, wanted));
    for (const { object, before } of this.since(version).reverse()) {
      objects.delete(object);
      if (before && wanted(before)) objects.add(before);
    }
    return [...objects].sort(({ metadata: a }, { metadata: b }) =>
      a.namespace === b.namespace ? compare(a.name, b.name) : compare(`${a.namespace}/`, `${b.namespace}/`),
    );
  }

  since(version: number): Change[] {
    return this.#history.slice(this.#history.findLastIndex((change) => change.version <= version) + 1);
  }

  record(change: Change): void {
    const { namespace = "", name } = change.object.metadata;
    const objects = this.#namespaces.get(namespace) ?? new Map<string, ApiObject>();
    if (change.type === "DELETED") objects.delete(name);
    else objects.set(name, change.object);
    if (objects.size > 0) this.#namespaces.set(namespace, objects);
    else this.#namespaces.delete(namespace);
    if (this.#history.push(change) > MAX_HISTORY) this.compact(this.#history[MAX_HISTORY / 2]?.version ?? 0);
  }

  compact(version: number): void {
    this.#history = this.since(version);
    this.oldest = version;
  }
}

export class Store {
  /** No object has version 1, which an apply relies on to create and never update. */
  version = 1;
  readonly listeners = new Set<(change: Change) => void>();
  readonly #collections = new Map<string, Collection>();
  readonly #unannounced: Change[] = [];

  of({ group, plural }: Pick<Kind, "group" | "plural">): Collection {
    const id = group ? `${plural}.${group}` : plural;
    const collection = this.#collections.get(id) ?? new Collection();
    this.#collections.set(id, collection);
    return collection;
  }

  get(kind: Kind, namespace: string | undefined, name: string): ApiObject | undefined {
    const object = this.of(kind).get(namespace, name);
    return object && inVersion(kind, object);
  }

  commit(type: ChangeType, kind: Kind, draft: ApiObject, user: string | undefined): ApiObject {
    const collection = this.of(kind);
    const version = ++this.version;
    const object = freeze({ ...draft, metadata: { ...draft.metadata, resourceVersion: String(version) } });
    const before = collection.get(object.metadata.namespace, object.metadata.name);
    const change = { type, version, kind, object, before, user };
    collection.record(change);
    this.#announce(change);
    return object;
  }

  compact(): void {
    for (const collection of this.#collections.values()) collection.compact(this.version);
  }

  /** A listener may write. Every listener still hears of the changes in the order of their versions. */
  #announce(change: Change): void {
    if (this.#unannounced.push(change) > 1) return;
    try {
      for (const next of this.#unannounced) for (const listener of this.listeners) listener(next);
    } finally {
      this.#unannounced.length = 0;
    }
  }
}
