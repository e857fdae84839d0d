// Paged lists. Every page of one list shows the same version.
import type { ApiObject, Fields } from "./json.ts";
import { inVersion, type Kind } from "./kind.ts";
import type { Route } from "./route.ts";
import { selectionOf } from "./selection.ts";
import { badRequest, expired, failure } from "./status.ts";
import type { Store } from "./store.ts";

const META = "meta.k8s.io/v1";

export function metadataOf({ metadata }: Pick<ApiObject, "metadata">): Fields {
  return { kind: "PartialObjectMetadata", apiVersion: META, metadata };
}

export function listOf(kind: Kind, objects: ApiObject[], metadata: Fields, metadataOnly = false): Fields {
  if (metadataOnly) {
    return { kind: "PartialObjectMetadataList", apiVersion: META, metadata, items: objects.map(metadataOf) };
  }
  // Only the items of a custom resource say what they are.
  const items = objects.map((object) =>
    kind.published ? inVersion(kind, object) : { ...object, apiVersion: undefined, kind: undefined },
  );
  return { kind: `${kind.kind}List`, apiVersion: kind.apiVersion, metadata, items };
}

export class Lists {
  readonly #store: Store;
  /** The last list that had a further page, which saves sorting it again. */
  #unfinished: { id: string; objects: ApiObject[] } | undefined;

  constructor(store: Store) {
    this.#store = store;
  }

  page(kind: Kind, route: Route, metadataOnly: boolean): Fields {
    const { namespace, query } = route;
    const wanted = selectionOf(kind, route);
    const { version, offset } = this.#position(route);
    const collection = this.#store.of(kind);
    if (version < collection.oldest) {
      const what = query.continue ? "The provided continue parameter" : "The resourceVersion for the provided list";
      throw expired(`${what} is too old.`);
    }
    const id = [kind.group, kind.plural, namespace, query.labelSelector, query.fieldSelector, version].join(" ");
    const objects = this.#unfinished?.id === id ? this.#unfinished.objects : collection.at(version, namespace, wanted);
    // The cache answers with everything at once.
    const end = offset + ((query.resourceVersion !== "0" && Number(query.limit)) || objects.length);
    const hasMore = end < objects.length;
    if (hasMore) this.#unfinished = { id, objects };
    const metadata = { resourceVersion: String(version), continue: hasMore ? `${version}-${end}` : undefined };
    return listOf(kind, objects.slice(offset, end), metadata, metadataOnly);
  }

  #position({ query }: Route): { version: number; offset: number } {
    const latest = this.#store.version;
    if (query.continue) {
      const [, version, offset] = /^(\d+)-(\d+)$/.exec(query.continue) ?? [];
      if (!version) throw badRequest("invalid continue token");
      return { version: Number(version), offset: Number(offset) };
    }
    const asked = Number(query.resourceVersion ?? 0);
    if (asked > latest) {
      const causes = [{ reason: "ResourceVersionTooLarge", message: "Too large resource version" }];
      throw failure(504, "Timeout", `Timeout: Too large resource version: ${asked}, current: ${latest}`, { causes });
    }
    const isExact = query.resourceVersionMatch ? query.resourceVersionMatch === "Exact" : asked > 0 && query.limit;
    return { version: isExact ? asked : latest, offset: 0 };
  }
}
