// The reconcile of a `for` object: its finalizer, the controller's code, and its status.
import type { Context, ObjectContext } from "../controller/context.ts";
import type { Controller } from "../controller/definition.ts";
import { again, done, failed, type Outcome, outcomeOf, ReconcileError } from "../controller/outcome.ts";
import { finalizerOf } from "../controller/watch.ts";
import { messageOf, Waiting } from "../errors.ts";
import { type Condition, type NewCondition, withCondition } from "../kube/conditions.ts";
import { isGone, isStale } from "../kube/errors.ts";
import { setFinalizer } from "../kube/finalizers.ts";
import type { KubeObject, Resource } from "../kube/resources.ts";
import { isStoredAlready, schemaOf } from "../kube/schema.ts";
import { applyChild } from "./apply.ts";
import { concernsWholeCluster, fixFor, reasonFor } from "./diagnosis.ts";
import type { Key } from "./hint.ts";

const STATUS_ATTEMPTS = 3;

type Status = Record<string, unknown> & { conditions?: Condition[] };
type WithStatus = KubeObject<{ status?: Status }>;
type Edit = (status: Status) => Status;

export async function reconcileObject(
  controller: Controller,
  kind: Resource,
  key: Key,
  context: Context,
): Promise<Outcome> {
  const found = await context.kube.get(kind, key);
  if (!found) return done;
  const finalizer = finalizerOf(controller);
  const { deletionTimestamp, finalizers = [] } = found.metadata;
  if (deletionTimestamp && !finalizers.includes(finalizer)) return done;
  // It is stored before the first reconcile, so that nothing which that makes can outlive the object.
  const object = await setFinalizer(context.kube, kind, found, finalizer, controller.finalize !== undefined);
  if (!object || (deletionTimestamp && !controller.finalize)) return done;

  const { generation } = object.metadata;
  const edits: Edit[] = [];
  const setCondition = (condition: NewCondition) =>
    void edits.push((status) => ({ ...status, conditions: withCondition(status.conditions, condition, generation) }));
  const own: ObjectContext = {
    ...context,
    apply: (child) => applyChild(controller, kind, object, child, context),
    setStatus: (fields) => void edits.push((status) => ({ ...status, ...fields })),
    setCondition,
    removeCondition: (type) =>
      void edits.push((status) => ({ ...status, conditions: status.conditions?.filter((each) => each.type !== type) })),
  };
  // The controller gets a copy, so that the status is compared with what is really stored.
  const copy = structuredClone(object);
  let outcome = await outcomeOf(() =>
    deletionTimestamp ? controller.finalize?.(copy, own) : controller.reconcile?.(copy, own),
  );
  const error = "error" in outcome ? outcome.error : undefined;
  if (concernsWholeCluster(error) || context.signal.aborted) return outcome;
  // Someone changed an object under the controller's write, which says nothing about this one's health.
  if (outcome.is === "retry" && isStale(error)) return again();
  if (deletionTimestamp && outcome.is === "done") {
    await setFinalizer(context.kube, kind, object, finalizer, false);
    return done;
  }

  const isTransient = outcome.is === "again" && outcome.delaySeconds === 0;
  const setsReady = editedStatus({}, edits).conditions?.some(({ type }) => type === "Ready");
  if (process.env.OUTBOARD_READY_CONDITION && !isTransient && !setsReady) edits.push(readiness(outcome, object));
  try {
    await writeStatus(context, kind, object as WithStatus, edits);
  } catch (cause) {
    const failure = new ReconcileError(messageOf(cause), { reason: "StatusNotUpdated", fix: fixFor(cause), cause });
    if (outcome.is !== "retry") outcome = failed(cause instanceof Waiting ? cause : failure);
  }
  return outcome;
}

function readiness(outcome: Outcome, { metadata }: KubeObject): Edit {
  const error = "error" in outcome ? outcome.error : undefined;
  const verdict: Omit<NewCondition, "type"> =
    error !== undefined
      ? { status: "False", reason: reasonFor(outcome), message: messageOf(error) }
      : metadata.deletionTimestamp
        ? { status: "False", reason: "Finalizing", message: "it is being cleaned up" }
        : { status: "True", reason: "Reconciled", message: "" };
  return (status) => ({
    ...status,
    conditions: withCondition(status.conditions, { type: "Ready", ...verdict }, metadata.generation),
  });
}

async function writeStatus(context: Context, kind: Resource, reconciled: WithStatus, edits: Edit[]): Promise<void> {
  const { kube } = context;
  let object: WithStatus | undefined = reconciled;
  for (let attempt = 1; edits.length > 0 && object?.metadata.uid === reconciled.metadata.uid; attempt++) {
    const status = editedStatus(object.status ?? {}, edits);
    // A first status is written without asking for the schema.
    const schema = async () => (object?.status ? schemaOf(context, kind) : undefined);
    if (await isStoredAlready({ status }, { status: object.status ?? {} }, schema)) return;
    try {
      await kube.replace(kind, { ...object, status }, "status");
      return;
    } catch (error) {
      if (isGone(error, object.metadata.name)) return;
      if (!isStale(error) || attempt === STATUS_ATTEMPTS) throw error;
    }
    object = await kube.get(kind as Resource<{ status?: Status }>, object.metadata);
  }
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
