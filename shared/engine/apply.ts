// Server-side apply of a child, which never takes over what someone else made.

import type { V1APIResourceList } from "@kubernetes/client-node";
import { getOrCreate } from "../collections.ts";
import { Waiting } from "../errors.ts";
import { digest } from "../ids.ts";
import { retryOnConflict } from "../kube/conflicts.ts";
import type { KubeObject, Resource } from "../kube/resources.ts";
import { kebab } from "../names.ts";
import type { Child, Context } from "../sdk/context.ts";
import type { Controller } from "../sdk/definition.ts";
import { ReconcileError, terminal } from "../sdk/outcome.ts";
import { CONTROLLER_LABEL, OWNER_ANNOTATION } from "../sdk/watch.ts";

/** Where an owner reference cannot reach, this says whose the child is. */
const OWNER_UID = "outboard.dev/owner-uid";
/** A digest of what was last applied, which shows that a field has been dropped since. */
const APPLIED = "outboard.dev/applied";
/** No stored object has this version, so an apply that carries it can only create. */
const CREATE_ONLY = "1";

export class ChildNotOurs extends Waiting {
  readonly reason = "ChildNotOurs";
}

export async function applyChild<Fields>(
  controller: Controller,
  ownerKind: Resource,
  owner: KubeObject,
  child: Child,
  context: Context,
): Promise<KubeObject<Fields>> {
  const mistake = (message: string) =>
    terminal(new ReconcileError(message, { reason: "InvalidChild", fix: "correct the controller" }));
  const { apiVersion, kind, metadata } = child ?? {};
  const resource = controller.owns?.find((each) => each.apiVersion === apiVersion && each.kind === kind) as
    | Resource<Fields>
    | undefined;
  if (!resource) throw mistake(`apply was given a ${kind} of ${apiVersion}, which is not among the controller's owns`);
  if (typeof metadata?.name !== "string") throw mistake(`apply was given a ${kind} without metadata.name`);
  const namespace = (await isNamespaced(context, resource))
    ? (metadata.namespace ?? owner.metadata.namespace ?? "")
    : undefined;
  if (namespace === "") throw mistake(`the ${kind} ${metadata.name} needs a namespace, since its owner has none`);
  // The garbage collector would take a reference across namespaces for one to a deleted owner.
  const canRefer = owner.metadata.namespace === undefined || owner.metadata.namespace === namespace;
  if (!canRefer && !controller.finalize) {
    throw mistake(`the ${kind} ${metadata.name} is outside its owner's namespace, so finalize has to delete it`);
  }

  const desired = marked(controller, ownerKind, owner, { ...child, metadata: { ...metadata, namespace } }, canRefer);
  const ref = { namespace, name: metadata.name };
  return retryOnConflict(async () => {
    const existing = await context.kube.get(resource, ref);
    if (existing && !isChildOf(owner, existing)) {
      const message = `the ${kind} ${[namespace, ref.name].filter(Boolean).join("/")} exists, and was not made for this ${ownerKind.kind}`;
      throw new ChildNotOurs(message, { fix: "delete or rename one of the two" });
    }
    if (existing && isSubset(asStored(desired), existing)) return existing;
    const fence = { uid: existing?.metadata.uid, resourceVersion: existing?.metadata.resourceVersion ?? CREATE_ONLY };
    const body = { ...desired, metadata: { ...desired.metadata, ...fence } };
    return context.kube.patch(resource, ref, body, { type: "apply", manager: `outboard-${kebab(controller.name)}` });
  });
}

function marked(
  { name: controller }: Controller,
  kind: Resource,
  owner: KubeObject,
  child: Child,
  canRefer: boolean,
): Child {
  const { name, namespace, uid } = owner.metadata;
  const { labels, annotations, ownerReferences = [] } = child.metadata;
  const reference = { apiVersion: kind.apiVersion, kind: kind.kind, name, uid, controller: true };
  const metadata = {
    ...child.metadata,
    labels: { ...labels, [CONTROLLER_LABEL]: controller },
    annotations: {
      ...annotations,
      [OWNER_ANNOTATION]: [namespace, name].filter(Boolean).join("/"),
      [APPLIED]: digest(child),
      ...(!canRefer && { [OWNER_UID]: uid }),
    },
    ...(canRefer && { ownerReferences: [reference, ...(ownerReferences as object[])] }),
  };
  return JSON.parse(JSON.stringify({ ...child, metadata }));
}

function isChildOf({ metadata: { uid } }: KubeObject, { metadata }: KubeObject): boolean {
  const controller = metadata.ownerReferences?.find((each) => each.controller);
  return controller ? controller.uid === uid : metadata.annotations?.[OWNER_UID] === uid;
}

/** The server keeps a Secret's `stringData` under `data`. */
function asStored({ stringData, ...child }: Child): object {
  if (child.kind !== "Secret" || !stringData) return { ...child, ...(stringData !== undefined && { stringData }) };
  const encoded = Object.entries(stringData).map(([key, text]) => [key, Buffer.from(String(text)).toString("base64")]);
  return { ...child, data: { ...(child.data as object), ...Object.fromEntries(encoded) } };
}

/** Whether everything that is desired is so. The server adds defaults, and leaves out most fields that are empty. */
function isSubset(desired: unknown, actual: unknown): boolean {
  if (typeof desired !== "object" || desired === null) return desired === (actual ?? null);
  if (!Array.isArray(desired)) {
    const fields = (actual ?? {}) as Record<string, unknown>;
    return Object.entries(desired).every(([key, value]) => isSubset(value, fields[key]));
  }
  const items = actual ?? [];
  return (
    Array.isArray(items) && items.length === desired.length && desired.every((item, i) => isSubset(item, items[i]))
  );
}

const namespaced = new Map<string, Promise<boolean>>();

/** A kind keeps its scope, so only a failure is asked about again. */
function isNamespaced({ kube, cluster }: Context, { apiVersion, plural }: Resource): Promise<boolean> {
  const id = [cluster.name, apiVersion, plural].join();
  async function discover() {
    const path = `/${apiVersion.includes("/") ? "apis" : "api"}/${apiVersion}`;
    const found = (await kube.request<V1APIResourceList>({ method: "GET", path })).resources.find(
      ({ name }) => name === plural,
    );
    if (!found) throw new Error(`the cluster has no ${plural} in ${apiVersion}; check the plural in owns`);
    return found.namespaced;
  }
  return getOrCreate(namespaced, id, discover).catch((error: unknown) => {
    namespaced.delete(id);
    throw error;
  });
}
