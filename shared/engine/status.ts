// An object's status: what the controller has set, and the `Ready` condition that the engine keeps.
import { messageOf } from "../errors.ts";
import { type Condition, type NewCondition, withCondition } from "../kube/conditions.ts";
import { updateObject } from "../kube/conflicts.ts";
import { isStale } from "../kube/errors.ts";
import type { KubeObject, Resource } from "../kube/resources.ts";
import { isStoredAlready, type Schema, schemaOf } from "../kube/schema.ts";
import type { Context } from "../sdk/context.ts";
import type { Key } from "../sdk/key.ts";
import { type Outcome, ReconcileError } from "../sdk/outcome.ts";
import { reasonFor } from "./diagnosis.ts";

type Status = Record<string, unknown> & { conditions?: Condition[] };
type WithStatus = KubeObject<{ status?: Status }>;
type Edit = (status: Status) => Status;

/** Set where the controller brings the CRD of its kind, and that has a status. */
const keepsReady = () => Boolean(process.env.OUTBOARD_READY_CONDITION);

/** Gathers edits, and writes them once, if they change anything. */
export class StatusWriter {
  readonly #object: WithStatus;
  readonly #edits: Edit[] = [];
  #ready: Edit | undefined;

  constructor(object: WithStatus) {
    this.#object = object;
  }

  readonly setStatus = (fields: Record<string, unknown>) =>
    void this.#edits.push((status) => ({ ...status, ...fields }));
  readonly setCondition = (condition: NewCondition) => void this.#edits.push(this.#setting(condition));
  readonly removeCondition = (type: string) =>
    void this.#edits.push((status) => ({
      ...status,
      conditions: status.conditions?.filter((each) => each.type !== type),
    }));

  /** The controller's own `Ready` stands, unless it says true of a reconcile that then failed. */
  setReady(outcome: Outcome): void {
    const error = "error" in outcome ? outcome.error : undefined;
    const given = edited({}, this.#edits).conditions?.find(({ type }) => type === "Ready");
    const isTransient = outcome.is === "again" && outcome.delaySeconds === 0 && error === undefined;
    if (!keepsReady() || isTransient || (given && (given.status !== "True" || error === undefined))) return;
    const verdict: Omit<NewCondition, "type"> =
      error !== undefined
        ? { status: "False", reason: reasonFor(outcome), message: messageOf(error) }
        : this.#object.metadata.deletionTimestamp
          ? { status: "False", reason: "Finalizing", message: "it is being cleaned up" }
          : { status: "True", reason: "Reconciled", message: "" };
    this.#ready = this.#setting({ type: "Ready", ...verdict });
  }

  /** `object` is the latest that is known of it. */
  async write(context: Context, kind: Resource, object: WithStatus, beforeWrite = () => {}): Promise<void> {
    if (this.#edits.length === 0 && !this.#ready) return;
    const schema = () => schemaOf(context, kind);
    await updateObject(context.kube, kind as Resource<{ status?: Status }>, object, async (latest) => {
      const stored = latest.status ?? {};
      const own = edited(stored, this.#edits);
      const fits = this.#ready && (stored.conditions || canHoldReady(await schema(), own));
      const status = fits && this.#ready ? edited(stored, [...this.#edits, this.#ready]) : own;
      if (await isStoredAlready({ status }, { status: stored }, async () => latest.status && schema())) return;
      beforeWrite();
      await context.kube.replace(kind, { ...latest, status }, "status");
    });
  }

  #setting(condition: NewCondition): Edit {
    const { generation } = this.#object.metadata;
    return (status) => ({ ...status, conditions: withCondition(status.conditions, condition, generation) });
  }
}

/** Someone else's CRD may have no conditions, or require fields that only its own controller knows. */
function canHoldReady(schema: Schema | undefined, status: Status): boolean {
  const own = schema?.properties?.status;
  if (!own) return true;
  const hasPlace = own.properties?.conditions ?? own["x-kubernetes-preserve-unknown-fields"];
  return Boolean(hasPlace) && (own.required ?? []).every((field) => field === "conditions" || field in status);
}

function edited(stored: Status, edits: Edit[]): Status {
  const status: Status = JSON.parse(JSON.stringify(edits.reduce((current, edit) => edit(current), stored)));
  // A condition that one edit flips and a later one flips back has made no transition.
  for (const condition of status.conditions ?? []) {
    const before = stored.conditions?.find(({ type }) => type === condition.type);
    if (before?.status === condition.status) condition.lastTransitionTime = before.lastTransitionTime;
  }
  return status;
}

/** Whether the failure kept the reconcile from writing the status: it was stopped, or kept losing to other writers. */
export function isUnreported(outcome: Outcome): boolean {
  const error = "error" in outcome ? outcome.error : undefined;
  return isStale(error) || (error instanceof ReconcileError && /^(DeadlineExceeded|Crashed)$/.test(error.reason));
}

export async function reportFailure(context: Context, kind: Resource, key: Key, outcome: Outcome): Promise<void> {
  const object = keepsReady() ? await context.kube.get(kind, key) : undefined;
  if (!object) return;
  const status = new StatusWriter(object);
  status.setReady(outcome);
  await status.write(context, kind, object);
}
