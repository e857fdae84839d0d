import type { V1APIGroupList, V1APIResourceList } from "@kubernetes/client-node";
import { hasCode, isGone, isNotServed, TooLarge } from "./errors.ts";
import { FIELD_MANAGER } from "./ownership.ts";
import { type KubeObject, pathOf, type Ref, type Resource } from "./resources.ts";
import type { KubeRequest, Send } from "./transport.ts";

const PAGE_SIZE = 250;
/** A page that turns out larger is asked for again with fewer objects. */
const PAGE_BYTES = 6 * 1024 * 1024;
const PAGE_TIMEOUT_MS = 20_000;

const PATCH_TYPES = {
  merge: "application/merge-patch+json",
  strategic: "application/strategic-merge-patch+json",
  json: "application/json-patch+json",
  apply: "application/apply-patch+yaml",
};

export interface ListOptions {
  namespace?: string | undefined;
  labelSelector?: string | undefined;
  fieldSelector?: string | undefined;
  /** Lists the state at exactly this version, instead of the latest. */
  at?: string | undefined;
  /** The objects come without anything but their metadata, which is far cheaper for large ones. */
  metadataOnly?: boolean | undefined;
  /** Lists from the API server's cache, which may lag. It indexes pods by `spec.nodeName`, which etcd does not. */
  cached?: boolean | undefined;
  /** The most objects in one answer. The default is 250. */
  pageSize?: number | undefined;
}

export interface PatchOptions {
  type?: keyof typeof PATCH_TYPES;
  subresource?: string;
  /** The field manager of an apply. */
  manager?: string;
  /** The answer has only the object's metadata. */
  metadataOnly?: boolean;
}

export interface PageStart {
  token?: string | undefined;
  limit?: number;
}

interface Page<T> {
  items: KubeObject<T>[];
  resourceVersion: string;
  next: PageStart | undefined;
}

interface List<T> {
  metadata?: { resourceVersion?: string; continue?: string };
  items?: KubeObject<T>[] | null;
}

/** The Kubernetes verbs, over raw JSON. Every read is a consistent one, unless it asks to be `cached`. */
export class KubeClient {
  readonly #send: Send;

  constructor(send: Send) {
    this.#send = send;
  }

  request<T>(request: KubeRequest): Promise<T> {
    return this.#send(request) as Promise<T>;
  }

  /** Undefined only when the API server says that this object does not exist. */
  async get<T>(resource: Resource<T>, ref: Ref, subresource?: string): Promise<KubeObject<T> | undefined> {
    const path = pathOf(resource, ref, subresource);
    try {
      const object = await this.request<KubeObject<T>>({ method: "GET", path });
      if (!object?.metadata?.name) throw new Error(`GET ${path}: the answer is not a Kubernetes object`);
      return object;
    } catch (error) {
      if (isGone(error, ref.name)) return undefined;
      throw error;
    }
  }

  /** Visits every object of one snapshot, holding a page at a time, and returns the snapshot's version. */
  async scan<T>(resource: Resource<T>, options: ListOptions, visit: (object: KubeObject<T>) => void): Promise<string> {
    for (let total = 0, from: PageStart = {}; ; ) {
      const { items, resourceVersion, next } = await this.page(resource, options, from);
      total += items.length;
      if (total > (resource.limit ?? total))
        throw new Error(`the cluster has more than ${resource.limit} ${resource.plural}, which is Outboard's limit`);
      for (const object of items) visit(object);
      if (!next) return resourceVersion;
      from = next;
    }
  }

  /** One page of a list, and where the next one starts. */
  async page<T>(
    resource: Resource<T>,
    options: ListOptions,
    { token, limit = options.pageSize ?? PAGE_SIZE }: PageStart,
  ): Promise<Page<T>> {
    const { namespace, labelSelector, fieldSelector, at, cached, pageSize = PAGE_SIZE } = options;
    const path = pathOf(resource, { namespace });
    const form = { compressed: true, metadataOnly: options.metadataOnly ? "list" : undefined } as const;
    // The API server's cache ignores the limit.
    const first = at
      ? { resourceVersion: at, resourceVersionMatch: "Exact" }
      : cached && limit === pageSize && { resourceVersion: "0" };
    const query = { limit, labelSelector, fieldSelector, ...(token ? { continue: token } : first) };
    const bounds = { timeoutMs: PAGE_TIMEOUT_MS, maxBytes: limit > 1 ? PAGE_BYTES : undefined };
    try {
      const list = await this.request<List<T>>({ method: "GET", path, query, ...form, ...bounds });
      const { resourceVersion, continue: more } = list?.metadata ?? {};
      if (!resourceVersion || list.items === undefined)
        throw new Error(`GET ${path}: the answer is not a Kubernetes list`);
      // One stretch of large objects should not slow the rest of the list.
      const next = more ? { token: more, limit: Math.min(pageSize, Math.ceil(limit * 1.25)) } : undefined;
      return { items: list.items ?? [], resourceVersion, next };
    } catch (error) {
      if (error instanceof TooLarge) return this.page(resource, options, { token, limit: Math.ceil(limit / 4) });
      throw error;
    }
  }

  /** All of the objects or an error, never a part. Prefer `scan` for kinds that can be large or many. */
  async list<T>(resource: Resource<T>, options: ListOptions = {}): Promise<KubeObject<T>[]> {
    const objects: KubeObject<T>[] = [];
    await this.scan(resource, options, (object) => objects.push(object));
    return objects;
  }

  /** Like `list`, but empty if the API server has no such kind. */
  async listIfServed<T>(resource: Resource<T>, options: ListOptions = {}): Promise<KubeObject<T>[]> {
    try {
      return await this.list(resource, options);
    } catch (error) {
      if (await this.isNotServed(resource, error)) return [];
      throw error;
    }
  }

  /**
   * Whether the error of a list means that the API server has no such kind. For an unknown group it answers with the
   * same plain 404 as a proxy would, so only its discovery documents tell the two apart.
   */
  async isNotServed(resource: Resource, error: unknown): Promise<boolean> {
    return isNotServed(error) || (hasCode(error, 404) && (await this.lacks(resource)));
  }

  /** Whether the API server's discovery documents prove that it does not serve the kind. */
  async lacks({ apiVersion, plural }: Resource): Promise<boolean> {
    if (!apiVersion.includes("/")) return false;
    const discover = <T>(path: string) => this.request<Partial<T> | null>({ method: "GET", path }).catch(() => null);
    const groups = (await discover<V1APIGroupList>("/apis"))?.groups;
    if (!groups) return false;
    if (!groups.some(({ versions }) => versions.some(({ groupVersion }) => groupVersion === apiVersion))) return true;
    const resources = (await discover<V1APIResourceList>(`/apis/${apiVersion}`))?.resources;
    return resources?.every(({ name }) => name !== plural) ?? false;
  }

  create<T, Body extends { metadata: Partial<Ref> }>(resource: Resource<T>, object: Body): Promise<KubeObject<T>> {
    const path = pathOf(resource, { namespace: object.metadata.namespace });
    return this.request({ method: "POST", path, body: typed(resource, object) });
  }

  replace<T, Body extends { metadata: Ref }>(
    resource: Resource<T>,
    object: Body,
    subresource?: string,
  ): Promise<KubeObject<T>> {
    const path = pathOf(resource, object.metadata, subresource);
    return this.request({ method: "PUT", path, body: typed(resource, object) });
  }

  /** Put `uid` and `resourceVersion` in the patch's metadata to fence it. */
  patch<T>(
    resource: Resource<T>,
    ref: Ref,
    body: object,
    { type = "merge", subresource, manager = FIELD_MANAGER, metadataOnly }: PatchOptions = {},
  ): Promise<KubeObject<T>> {
    const path = pathOf(resource, ref, subresource);
    const query = type === "apply" ? { fieldManager: manager, force: true } : {};
    return this.request({
      method: "PATCH",
      path,
      query,
      body,
      contentType: PATCH_TYPES[type],
      metadataOnly: metadataOnly ? "object" : undefined,
    });
  }

  /**
   * Its dependents go too, as with kubectl. Returns false if the object was already gone. A `uid` or `resourceVersion`
   * in `ref` is a precondition.
   */
  async delete(resource: Resource, ref: Ref & { uid?: string; resourceVersion?: string }): Promise<boolean> {
    const preconditions = { uid: ref.uid, resourceVersion: ref.resourceVersion };
    // The server's own default for a Job is to orphan its pods.
    const body = { apiVersion: "v1", kind: "DeleteOptions", preconditions, propagationPolicy: "Background" };
    try {
      await this.request({ method: "DELETE", path: pathOf(resource, ref), body });
      return true;
    } catch (error) {
      if (isGone(error, ref.name)) return false;
      throw error;
    }
  }
}

function typed({ apiVersion, kind }: Resource, object: object): object {
  return { apiVersion, kind, ...object };
}
