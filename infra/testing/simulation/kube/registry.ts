// The path that every create and update takes, in the real server's order.
import { BUILT_IN, NAMESPACES } from "./built-in.ts";
import { CRDS } from "./crds.ts";
import { type ApiObject, equal, type Fields, timeOf } from "./json.ts";
import { blankOf, type Kind, omitEmpty } from "./kind.ts";
import { type Manager, managedFields, tracked } from "./managed-fields.ts";
import { generatedName, metadataProblems } from "./metadata.ts";
import { conformed } from "./schema.ts";
import { alreadyExists, conflict, failure, forbidden, invalid, notFound } from "./status.ts";
import { Store } from "./store.ts";

export interface Host {
  now(): number;
  randomId(): string;
}

export interface Caller {
  user: string | undefined;
  dryRun: boolean;
}

export type Writer = Caller & Manager;

const MODIFIED = "the object has been modified; please apply your changes to the latest version and try again";

/** Whether anything keeps an object that is being deleted. */
export function isHeld(kind: Kind, { metadata, spec }: ApiObject): boolean {
  const isUnswept = kind === NAMESPACES && (spec as Fields).finalizers !== undefined;
  return isUnswept || Boolean(metadata.finalizers?.length || metadata.deletionGracePeriodSeconds);
}

export class Registry {
  readonly store = new Store();
  readonly host: Host;
  /** By `apiVersion/plural`. */
  readonly kinds = new Map(BUILT_IN.map((kind) => [`${kind.apiVersion}/${kind.plural}`, kind]));

  constructor(host: Host) {
    this.host = host;
  }

  find(kind: Kind, namespace: string | undefined, name: string): ApiObject {
    const object = this.store.get(kind, namespace, name);
    if (!object) throw notFound(kind, name);
    return object;
  }

  create(kind: Kind, given: ApiObject, by: Writer): ApiObject {
    const draft = decoded(kind, given);
    const { metadata } = draft;
    if (!metadata.name && metadata.generateName) {
      metadata.name = generatedName(metadata.generateName, this.host.randomId());
    }
    this.#checkPlace(kind, draft);
    const time = timeOf(this.host.now());
    const initial = kind.status ? kind.status.initial : "given";
    if (initial !== "given") draft.status = kind.blank?.status;
    metadata.managedFields = managedFields(kind, blankOf(kind), draft, by, time);
    if (initial !== "given") draft.status = initial;
    metadata.uid = this.host.randomId();
    metadata.creationTimestamp = time;
    if (kind.generationOf) metadata.generation = 1;
    if (metadata.deletionTimestamp) metadata.deletionTimestamp = metadata.deletionGracePeriodSeconds = undefined;
    this.#admit(kind, draft, undefined);
    if (metadata.resourceVersion && !by.applied) {
      throw failure(500, undefined, "resourceVersion should not be set on objects to be created");
    }
    const existing = this.store.get(kind, metadata.namespace, metadata.name);
    if (existing) throw alreadyExists(kind, metadata.name, existing.metadata.deletionTimestamp !== undefined);
    return by.dryRun ? draft : this.store.commit("ADDED", kind, draft, by.user);
  }

  update(kind: Kind, before: ApiObject, given: ApiObject, by: Writer): ApiObject {
    const old = before.metadata;
    if ((given.metadata.resourceVersion || old.resourceVersion) !== old.resourceVersion) {
      throw conflict(kind, old.name, MODIFIED);
    }
    const draft = confined(kind, before, decoded(kind, given), by.subresource);
    const { metadata } = draft;
    metadata.uid ||= old.uid;
    metadata.resourceVersion = old.resourceVersion;
    metadata.creationTimestamp = old.creationTimestamp;
    metadata.generation = old.generation;
    if (old.deletionTimestamp) {
      metadata.deletionTimestamp = old.deletionTimestamp;
      metadata.deletionGracePeriodSeconds = old.deletionGracePeriodSeconds;
    }
    const time = timeOf(this.host.now());
    metadata.managedFields = managedFields(kind, by.applied ? tracked(kind, before, time) : before, draft, by, time);
    this.#admit(kind, draft, before);
    if (isUnchanged(before, draft)) return before;
    if (kind.generationOf && !equal(kind.generationOf(before), kind.generationOf(draft))) {
      metadata.generation = (old.generation ?? 0) + 1;
    }
    if (by.dryRun) return draft;
    if (!old.deletionTimestamp || isHeld(kind, draft)) return this.store.commit("MODIFIED", kind, draft, by.user);
    // The update that removes the last finalizer is never stored, so watchers see the object go with it.
    this.store.commit("DELETED", kind, before, by.user);
    return draft;
  }

  #admit(kind: Kind, draft: ApiObject, before: ApiObject | undefined): void {
    const causes = metadataProblems(kind, draft.metadata, before?.metadata);
    if (kind.admit) causes.push(...kind.admit(draft, before, this.store));
    if (causes.length > 0) throw invalid(kind, draft.metadata.name, causes);
  }

  #checkPlace(kind: Kind, { metadata: { namespace, name } }: ApiObject): void {
    if (kind.published && this.store.get(CRDS, undefined, `${kind.plural}.${kind.group}`)?.metadata.deletionTimestamp) {
      throw forbidden(kind, undefined, "create not allowed while custom resource definition is terminating");
    }
    if (!namespace || !this.find(NAMESPACES, undefined, namespace).metadata.deletionTimestamp) return;
    const message = `namespace ${namespace} is being terminated`;
    const why = `unable to create new content in namespace ${namespace} because it is being terminated`;
    throw forbidden(kind, name, why, [{ reason: "NamespaceTerminating", message, field: "metadata.namespace" }]);
  }
}

/** A draft: an object whose top level and metadata may be changed in place. */
function decoded(kind: Kind, given: ApiObject): ApiObject {
  const body = kind.published ? (conformed(given, kind.schema) as Fields) : kind === CRDS ? given : omitEmpty(given);
  const draft = { ...blankOf(kind), ...body, metadata: { ...omitEmpty(given.metadata) } };
  kind.defaults?.(draft);
  return draft;
}

/** Keeps the status out of a write to the object, and the rest out of a write to the status. */
function confined(kind: Kind, before: ApiObject, draft: ApiObject, subresource: string | undefined): ApiObject {
  if (subresource !== "status") return kind.status ? { ...draft, status: before.status } : draft;
  // The status of a built-in kind lets metadata through.
  return { ...before, metadata: kind.published ? { ...before.metadata } : draft.metadata, status: draft.status };
}

/** A newer time in `managedFields` is no change by itself. */
function isUnchanged(before: ApiObject, draft: ApiObject): boolean {
  const timeless = ({ metadata, ...rest }: ApiObject) => [
    rest,
    { ...metadata, managedFields: metadata.managedFields?.map((entry) => ({ ...entry, time: undefined })) },
  ];
  return equal(timeless(before), timeless(draft));
}
