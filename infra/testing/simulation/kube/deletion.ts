// Deleting an object: preconditions, finalizers and grace periods.
import type { V1DeleteOptions } from "@kubernetes/client-node";
import { NAMESPACES, SYSTEM_NAMESPACES } from "./built-in.ts";
import { CLEANUP_FINALIZER, CRDS } from "./crds.ts";
import { type ApiObject, type Fields, timeOf } from "./json.ts";
import type { Kind } from "./kind.ts";
import { gracePeriodOf, PODS } from "./pods.ts";
import { type Caller, isHeld, type Registry } from "./registry.ts";
import { conflict, forbidden, NotModelled } from "./status.ts";

export function checkPreconditions(kind: Kind, { metadata }: ApiObject, { preconditions }: V1DeleteOptions): void {
  for (const [field, label] of [
    ["uid", "UID"],
    ["resourceVersion", "ResourceVersion"],
  ] as const) {
    const wanted = preconditions?.[field];
    if (wanted === undefined || wanted === metadata[field]) continue;
    const why = `the ${label} in the precondition (${wanted}) does not match the ${label} in record (${metadata[field]})`;
    throw conflict({ group: kind.group, plural: kind.kind }, metadata.name, why);
  }
}

/** Deletes an object, or marks it if something holds it. Gives its last state. */
export function deleteObject(
  { store, host }: Registry,
  kind: Kind,
  before: ApiObject,
  options: V1DeleteOptions,
  { user, dryRun }: Caller,
): { object: ApiObject; isGone: boolean } {
  const { propagationPolicy = "Background", orphanDependents } = options;
  if (propagationPolicy !== "Background" || orphanDependents) throw new NotModelled("foreground or orphaning deletion");
  if (kind === NAMESPACES && SYSTEM_NAMESPACES.includes(before.metadata.name)) {
    throw forbidden(kind, before.metadata.name, "this namespace may not be deleted");
  }
  checkPreconditions(kind, before, options);
  const grace = kind === PODS ? gracePeriodOf(before, options.gracePeriodSeconds) : 0;
  const draft = before.metadata.deletionTimestamp
    ? hastened(before, options.gracePeriodSeconds, host.now())
    : marked(kind, before, grace, host.now());
  const isGone = !isHeld(kind, draft);
  // A pod is marked even when it goes at once.
  let object = isGone && kind !== PODS ? before : draft;
  if (dryRun) return { object, isGone };
  if (object !== before) object = store.commit("MODIFIED", kind, object, user);
  if (isGone) object = store.commit("DELETED", kind, object, user);
  return { object, isGone };
}

function marked(kind: Kind, object: ApiObject, grace: number, now: number): ApiObject {
  const { generation, finalizers = [] } = object.metadata;
  const metadata = { ...object.metadata, deletionTimestamp: timeOf(now + grace * 1000) };
  if (kind === NAMESPACES)
    return { ...object, metadata, status: { ...(object.status as Fields), phase: "Terminating" } };
  if (kind === CRDS) return { ...object, metadata: { ...metadata, finalizers: [...finalizers, CLEANUP_FINALIZER] } };
  const counted = { deletionGracePeriodSeconds: grace, generation: generation && generation + 1 };
  return { ...object, metadata: { ...metadata, ...counted } };
}

/** A second delete can only shorten the grace period, which still counts from the first. */
function hastened(object: ApiObject, grace: number | undefined, now: number): ApiObject {
  const { deletionTimestamp = "", deletionGracePeriodSeconds: current = 0 } = object.metadata;
  if (grace === undefined || grace >= current) return object;
  const end = Date.parse(deletionTimestamp) - (current - grace) * 1000;
  const deletionGracePeriodSeconds = end < now ? Math.min(grace, 1) : grace;
  const metadata = { ...object.metadata, deletionTimestamp: timeOf(Math.max(end, now)), deletionGracePeriodSeconds };
  return { ...object, metadata };
}
