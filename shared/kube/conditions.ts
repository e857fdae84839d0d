import { timestamp } from "../time.ts";

const MAX_MESSAGE = 2048;

export interface NewCondition {
  type: string;
  status: "True" | "False" | "Unknown";
  /** One word in CamelCase. */
  reason: string;
  message: string;
}

export interface Condition extends Omit<NewCondition, "status"> {
  status: string;
  lastTransitionTime: string;
  observedGeneration?: number | undefined;
}

/** The list with this condition in it. Its transition time moves only when its status does. */
export function withCondition(
  conditions: readonly Condition[] | undefined,
  { type, status, reason, message }: NewCondition,
  observedGeneration: number | undefined,
): Condition[] {
  const all = conditions ?? [];
  const before = all.find((each) => each.type === type);
  const condition = {
    type,
    status,
    reason,
    message: message.slice(0, MAX_MESSAGE).toWellFormed(),
    lastTransitionTime: before?.status === status ? before.lastTransitionTime : timestamp(),
    ...(observedGeneration !== undefined && { observedGeneration }),
  };
  return before ? all.map((each) => (each === before ? condition : each)) : [...all, condition];
}
