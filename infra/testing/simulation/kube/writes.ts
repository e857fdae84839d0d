// The verbs that write: from a request's body to a create, an update or a deletion.
import type { V1DeleteOptions, V1Eviction } from "@kubernetes/client-node";
import { FIELD_MANAGER } from "../../../../shared/kube/ownership.ts";
import { deleteObject } from "./deletion.ts";
import { evict } from "./eviction.ts";
import { type ApiObject, type Fields, isFields } from "./json.ts";
import { blankOf, type Kind } from "./kind.ts";
import { listOf } from "./lists.ts";
import { afterApply } from "./managed-fields.ts";
import { patched } from "./patch.ts";
import type { Registry, Writer } from "./registry.ts";
import type { Route } from "./route.ts";
import { scaled, scaleOf } from "./scale.ts";
import { selectionOf } from "./selection.ts";
import * as status from "./status.ts";

const ok = (body: unknown): status.Answer => ({ status: 200, body });
const created = (body: unknown): status.Answer => ({ status: 201, body });

export class Write {
  readonly #registry: Registry;
  readonly #kind: Kind;
  readonly #route: Route;
  readonly #name: string;
  readonly #by: Writer;

  constructor(registry: Registry, kind: Kind, route: Route, user: string | undefined) {
    // Without a field manager the real server takes the user agent, which is the same for every `Transport`.
    const { fieldManager: manager = FIELD_MANAGER, dryRun } = route.query;
    this.#registry = registry;
    this.#kind = kind;
    this.#route = route;
    this.#name = route.name ?? "";
    this.#by = { user, manager, subresource: route.subresource, dryRun: dryRun === "All" };
  }

  create(body: unknown): status.Answer {
    return created(this.#registry.create(this.#kind, this.#placed(body), this.#by));
  }

  replace(body: unknown): status.Answer {
    const [kind, name, given, before] = [this.#kind, this.#name, this.#placed(body), this.#stored()];
    const { uid, resourceVersion } = given.metadata;
    const { subresource } = this.#route;
    if (!before && (subresource || !kind.createsOnUpdate)) throw status.notFound(kind, name);
    if (uid && uid !== before?.metadata.uid) {
      const why = `Precondition failed: UID in precondition: ${uid}, UID in object meta: ${before?.metadata.uid ?? ""}`;
      throw status.conflict(kind, name, why);
    }
    if (!before) return this.create(given);
    if (kind.needsVersion && !resourceVersion && subresource !== "scale") {
      const cause = status.invalidValue("metadata.resourceVersion", 0, "must be specified for an update");
      throw status.invalid({ group: kind.group, kind: kind.plural }, name, [cause]);
    }
    return this.#update(before, given);
  }

  patch(body: unknown, contentType: string | undefined): status.Answer {
    const before = this.#find();
    const target = this.#route.subresource === "scale" ? scaleOf(this.#kind, before) : before;
    return this.#update(before, this.#placed(patched(this.#kind, target, body, contentType)));
  }

  /** `mayCreate` throws if the user has no right to. */
  apply(body: unknown, mayCreate: () => void): status.Answer {
    const { subresource, query } = this.#route;
    if (subresource === "scale") throw new status.NotModelled("an apply to a scale");
    if (!query.fieldManager) {
      throw status.invalid({ group: "meta.k8s.io", kind: "PatchOptions" }, "", [status.requiredValue("fieldManager")]);
    }
    const [kind, before] = [this.#kind, subresource ? this.#find() : this.#stored()];
    if (!isFields(body) || body.apiVersion !== kind.apiVersion || body.kind !== kind.kind) {
      throw status.badRequest(`invalid object type: an apply must name ${kind.apiVersion} and ${kind.kind}`);
    }
    const configuration = this.#placed(body);
    const { uid, managedFields } = configuration.metadata;
    if (managedFields) throw status.badRequest("metadata.managedFields must be nil");
    const by = { ...this.#by, applied: { configuration, force: query.force === "true" } };
    const object = afterApply(kind, before ?? blankOf(kind), by);
    if (before) return ok(this.#registry.update(kind, before, object, by));
    if (uid) {
      const why = `uid mismatch: the provided object specified UID ${uid}, and no existing object was found`;
      throw status.conflict(kind, this.#name, why);
    }
    mayCreate();
    return created(this.#registry.create(kind, object, by));
  }

  delete(body: unknown): status.Answer {
    const kind = this.#kind;
    const { object, isGone } = this.#delete(this.#find(), body);
    if (!isGone || kind.returnsDeleted) return ok(object);
    return ok(status.success({ details: { ...status.detailsOf(kind, this.#name), uid: object.metadata.uid } }));
  }

  deleteAll(body: unknown): status.Answer {
    const [kind, { store }] = [this.#kind, this.#registry];
    const objects = store.of(kind).at(store.version, this.#route.namespace, selectionOf(kind, this.#route));
    const metadata = { resourceVersion: String(store.version) };
    for (const object of objects) this.#delete(object, body);
    return ok(listOf(kind, objects, metadata));
  }

  evict(body: unknown): status.Answer {
    const { deleteOptions = {} } = this.#placed(body) as V1Eviction;
    const dryRun = this.#by.dryRun || Boolean(deleteOptions.dryRun?.length);
    evict(this.#registry, this.#find(), deleteOptions, { ...this.#by, dryRun });
    return created(status.success({ code: 201 }));
  }

  /** A delete that has a body ignores the options in its query. */
  #delete(object: ApiObject, body: unknown) {
    const { gracePeriodSeconds: grace } = this.#route.query;
    const options = (body ?? { gracePeriodSeconds: grace && Number(grace) }) as V1DeleteOptions;
    const dryRun = body ? Boolean(options.dryRun?.length) : this.#by.dryRun;
    return deleteObject(this.#registry, this.#kind, object, options, { ...this.#by, dryRun });
  }

  #update(before: ApiObject, given: ApiObject): status.Answer {
    const kind = this.#kind;
    if (this.#route.subresource !== "scale") return ok(this.#registry.update(kind, before, given, this.#by));
    return ok(scaleOf(kind, this.#registry.update(kind, before, scaled(kind, before, given), this.#by)));
  }

  #stored(): ApiObject | undefined {
    return this.#registry.store.get(this.#kind, this.#route.namespace, this.#name);
  }

  #find(): ApiObject {
    return this.#registry.find(this.#kind, this.#route.namespace, this.#name);
  }

  /** The body as an object in the place that the path names. */
  #placed(body: unknown): ApiObject {
    if (!isFields(body)) throw status.badRequest("the body of the request is not an object");
    const { namespace, name } = this.#route;
    const metadata = { ...(body.metadata as Fields) };
    if (name !== undefined && metadata.name !== name) {
      throw status.badRequest(`the name of the object (${metadata.name}) does not match the name on the URL (${name})`);
    }
    if (namespace && (metadata.namespace || namespace) !== namespace) {
      throw status.badRequest("the namespace of the provided object does not match the namespace sent on the request");
    }
    metadata.namespace = namespace;
    return { ...body, metadata } as ApiObject;
  }
}
