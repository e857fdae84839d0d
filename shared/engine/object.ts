// The reconcile of a `for` object: its finalizer, the controller's code, and its status.

import { isDeepStrictEqual } from "node:util";
import { messageOf, Waiting } from "../errors.ts";
import { type Condition, type NewCondition, withCondition } from "../kube/conditions.ts";
import { updateObject } from "../kube/conflicts.ts";
import { isStale } from "../kube/errors.ts";
import { setFinalizer } from "../kube/finalizers.ts";
import type { KubeObject, Resource } from "../kube/resources.ts";
import type { Context, ObjectContext } from "../sdk/context.ts";
import type { Controller } from "../sdk/definition.ts";
import { fixFor } from "../sdk/fixes.ts";
import type { Key } from "../sdk/key.ts";
import { again, done, failed, type Outcome, outcomeOf, ReconcileError, terminal } from "../sdk/outcome.ts";
import { finalizerOf } from "../sdk/watch.ts";
import { applyChild } from "./apply.ts";
import { concernsWholeCluster, reasonFor } from "./diagnosis.ts";
import type { Work } from "./work.ts";

type Status = Record<string, unknown> & { conditions?: Condition[] };
type WithStatus = KubeObject<{ status?: Status }>;
type Edit = (status: Status) => Status;

/** `trouble` gives what the engine holds against a reconcile that has otherwise succeeded. */
export async function reconcileObject(
  controller: Controller,
  kind: Resource,
  key: Key,
  context: Context,
  work: Work,
  trouble: () => Error | undefined,
): Promise<Outcome> {
  const found = await context.kube.get(kind, key);
  if (!found) return done;
  const finalizer = finalizerOf(controller);
  const { deletionTimestamp, finalizers = [] } = found.metadata;
  if (deletionTimestamp && !finalizers.includes(finalizer)) return done;

  let object = found;
  const edits: Edit[] = [];
  const own: ObjectContext = {
    ...context,
    apply: (child) => work.track(applyChild(controller, kind, object, child, context)),
    setStatus: (fields) => void edits.push((status) => ({ ...status, ...fields })),
    setCondition: (condition) => void edits.push(conditionEdit(condition, object)),
    removeCondition: (type) =>
      void edits.push((status) => ({ ...status, conditions: status.conditions?.filter((each) => each.type !== type) })),
  };
  let isOver = false;
  let outcome = await outcomeOf(async () => {
    // It is stored before the first reconcile, so that nothing which that makes can outlive the object.
    const held = await setFinalizer(context.kube, kind, found, finalizer, controller.finalize !== undefined);
    isOver = !held || (deletionTimestamp !== undefined && !controller.finalize);
    if (!held || isOver) return done;
    object = held;
    // The controller gets a copy, so that the status is compared with what is really stored.
    const copy = structuredClone(object);
    const returned = await outcomeOf(() => controller[deletionTimestamp ? "finalize" : "reconcile"]?.(copy, own));
    await work.finishWrites();
    if (work.uncaught && !("error" in returned)) throw work.uncaught.error;
    isOver = deletionTimestamp !== undefined && returned.is === "done";
    if (isOver) await setFinalizer(context.kube, kind, object, finalizer, false);
    return returned;
  });
  const error = "error" in outcome ? outcome.error : undefined;
  if ((isOver && !error) || concernsWholeCluster(error, context.cluster.name)) return outcome;
  // Someone changed an object under the controller's write, which says nothing about this one's health.
  if (outcome.is === "retry" && isStale(error)) return again(undefined, error as Error);
  if (context.signal.aborted) return error === undefined ? failed(context.signal.reason) : outcome;

  const fault = error === undefined ? trouble() : undefined;
  const isTransient = outcome.is === "again" && outcome.delaySeconds === 0 && error === undefined;
  const given = editedStatus({}, edits).conditions?.find(({ type }) => type === "Ready");
  // A controller that says Ready and then fails has not carried the change out.
  const isUntrue = given?.status === "True" && (error !== undefined || fault);
  if (keepsReady() && (fault || !isTransient) && (!given || isUntrue))
    edits.push(readiness(fault ? terminal(fault) : outcome, object));
  try {
    await writeStatus(context, kind, object, edits);
  } catch (cause) {
    const failure = new ReconcileError(messageOf(cause), { reason: "StatusNotUpdated", fix: fixFor(cause), cause });
    if (outcome.is !== "retry") outcome = failed(cause instanceof Waiting ? cause : failure);
  }
  return outcome;
}

/** Whether the failure kept the reconcile from writing the status: it was stopped, or kept losing to other writers. */
export function isUnreported(outcome: Outcome): boolean {
  const error = "error" in outcome ? outcome.error : undefined;
  return isStale(error) || (error instanceof ReconcileError && /^(DeadlineExceeded|Crashed)$/.test(error.reason));
}

/** For a failure that the reconcile could not report itself, such as an overrun. */
export async function reportFailure(context: Context, kind: Resource, key: Key, outcome: Outcome): Promise<void> {
  const object = keepsReady() ? await context.kube.get(kind, key) : undefined;
  if (object) await writeStatus(context, kind, object, [readiness(outcome, object)]);
}

const keepsReady = () => Boolean(process.env.OUTBOARD_READY_CONDITION);

function conditionEdit(condition: NewCondition, { metadata }: KubeObject): Edit {
  return (status) => ({ ...status, conditions: withCondition(status.conditions, condition, metadata.generation) });
}

function readiness(outcome: Outcome, object: KubeObject): Edit {
  const error = "error" in outcome ? outcome.error : undefined;
  const verdict: Omit<NewCondition, "type"> =
    error !== undefined
      ? { status: "False", reason: reasonFor(outcome), message: messageOf(error) }
      : object.metadata.deletionTimestamp
        ? { status: "False", reason: "Finalizing", message: "it is being cleaned up" }
        : { status: "True", reason: "Reconciled", message: "" };
  return conditionEdit({ type: "Ready", ...verdict }, object);
}

async function writeStatus({ kube }: Context, kind: Resource, reconciled: WithStatus, edits: Edit[]): Promise<void> {
  if (edits.length === 0) return;
  await updateObject(kube, kind as Resource<{ status?: Status }>, reconciled, async (object) => {
    const status = editedStatus(object.status ?? {}, edits);
    if (!isDeepStrictEqual(status, object.status ?? {})) await kube.replace(kind, { ...object, status }, "status");
  });
}

function editedStatus(stored: Status, edits: Edit[]): Status {
  const status: Status = JSON.parse(JSON.stringify(edits.reduce((current, edit) => edit(current), stored)));
  // A condition that one edit flips and a later one flips back has made no transition.
  for (const condition of status.conditions ?? []) {
    const before = stored.conditions?.find(({ type }) => type === condition.type);
    if (before?.status === condition.status) condition.lastTransitionTime = before.lastTransitionTime;
  }
  return status;
}
