import type { V1APIGroupList, V1APIResourceList } from "@kubernetes/client-node";
import { hasCode, isGone, isNotServed } from "./errors.ts";
import { FIELD_MANAGER } from "./ownership.ts";
import { type KubeObject, pathOf, type Ref, type Resource } from "./resources.ts";
import type { KubeRequest, Send } from "./transport.ts";

const PAGE_SIZE = 250;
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
}

export interface PatchOptions {
  type?: keyof typeof PATCH_TYPES;
  subresource?: string;
  /** The field manager of an apply. */
  manager?: string;
  /** The answer has only the object's metadata. */
  metadataOnly?: boolean;
}

interface Page<T> {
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
    const { namespace, labelSelector, fieldSelector, at, cached } = options;
    const path = pathOf(resource, { namespace });
    const form = { compressed: true, metadataOnly: options.metadataOnly ? "list" : undefined } as const;
    let position: KubeRequest["query"] = at ? { resourceVersion: at, resourceVersionMatch: "Exact" } : {};
    if (cached && !at) position = { resourceVersion: "0" };
    for (let total = 0; ; ) {
      const query: KubeRequest["query"] = { limit: PAGE_SIZE, labelSelector, fieldSelector, ...position };
      const page: Page<T> = await this.request({ method: "GET", path, query, ...form, timeoutMs: PAGE_TIMEOUT_MS });
      if (!page?.metadata?.resourceVersion || page.items === undefined) {
        throw new Error(`GET ${path}: the answer is not a Kubernetes list`);
      }
      total += page.items?.length ?? 0;
      if (total > (resource.limit ?? total))
        throw new Error(`the cluster has more than ${resource.limit} ${resource.plural}, which is Outboard's limit`);
      for (const object of page.items ?? []) visit(object);
      if (!page.metadata.continue) return page.metadata.resourceVersion;
      position = { continue: page.metadata.continue };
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
  async isNotServed({ apiVersion, plural }: Resource, error: unknown): Promise<boolean> {
    if (isNotServed(error)) return true;
    if (!hasCode(error, 404) || !apiVersion.includes("/")) return false;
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

  /** Returns false if the object was already gone. A `uid` or `resourceVersion` in `ref` is a precondition. */
  async delete(resource: Resource, ref: Ref & { uid?: string; resourceVersion?: string }): Promise<boolean> {
    const preconditions = { uid: ref.uid, resourceVersion: ref.resourceVersion };
    const body = { apiVersion: "v1", kind: "DeleteOptions", preconditions };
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
