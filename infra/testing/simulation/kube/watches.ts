import { type ApiObject, freeze } from "./json.ts";
import { inVersion, type Kind } from "./kind.ts";
import { metadataOf } from "./lists.ts";
import type { Route } from "./route.ts";
import { type Selection, selectionOf } from "./selection.ts";
import { expired } from "./status.ts";
import type { Change, Store } from "./store.ts";

export interface WatchEvent {
  type: string;
  object: unknown;
}

export interface Receiver {
  emit(event: WatchEvent): void;
  ended(): void;
  metadataOnly: boolean;
}

interface Watch extends Receiver {
  kind: Kind;
  wanted: Selection;
  bookmarks: boolean;
  /** The version up to which the watch has been told of changes. */
  version: number;
}

export class Watches {
  readonly #store: Store;
  readonly #open = new Set<Watch>();

  constructor(store: Store) {
    this.#store = store;
  }

  /** Replays what the watch has missed, and gives the function that stops it. */
  open(kind: Kind, route: Route, receiver: Receiver): () => void {
    const { namespace, query } = route;
    const collection = this.#store.of(kind);
    const from = Number(query.resourceVersion ?? 0);
    const [wanted, bookmarks] = [selectionOf(kind, route), query.allowWatchBookmarks === "true"];
    const watch = { ...receiver, kind, wanted, bookmarks, version: from || this.#store.version };
    if (watch.version < collection.oldest) {
      const { body } = expired(`too old resource version: ${from} (${collection.oldest})`);
      watch.emit({ type: "ERROR", object: freeze(body) });
      watch.ended();
      return () => {};
    }
    if (!from) for (const object of collection.at(watch.version, namespace, wanted)) send(watch, "ADDED", object);
    // The receiver may write while it is being told.
    for (let missed = collection.since(watch.version); missed.length > 0; missed = collection.since(watch.version)) {
      for (const change of missed) tell(watch, change);
    }
    this.#open.add(watch);
    return () => void this.#open.delete(watch);
  }

  announce(change: Change): void {
    const { plural, group } = change.kind;
    for (const watch of this.#open) if (watch.kind.plural === plural && watch.kind.group === group) tell(watch, change);
  }

  bookmark(): void {
    const metadata = { resourceVersion: String(this.#store.version) };
    for (const watch of this.#open) {
      if (!watch.bookmarks || watch.version > this.#store.version) continue;
      send(
        watch,
        "BOOKMARK",
        freeze({ kind: watch.kind.kind, apiVersion: watch.kind.apiVersion, metadata } as ApiObject),
      );
    }
  }

  end(kind: Kind): void {
    for (const watch of this.#open) if (watch.kind === kind && this.#open.delete(watch)) watch.ended();
  }
}

/** An object that enters the selection is added, and one that leaves it is deleted, in its last state within. */
function tell(watch: Watch, { type, version, object, before }: Change): void {
  if (version <= watch.version) return;
  watch.version = version;
  const was = before !== undefined && watch.wanted(before);
  if (type !== "DELETED" && watch.wanted(object)) send(watch, was ? "MODIFIED" : "ADDED", object);
  else if (was) {
    send(watch, "DELETED", freeze({ ...before, metadata: { ...before.metadata, resourceVersion: String(version) } }));
  }
}

function send({ emit, kind, metadataOnly }: Watch, type: string, object: ApiObject): void {
  emit({ type, object: metadataOnly ? Object.freeze(metadataOf(object)) : inVersion(kind, object) });
}
