// Which drains count against `maxConcurrent`, and when a Node may be taken out of service. All of this is pure.
import { instanceIdOf, type Node } from "../../shared/sdk.ts";
import { isLeaving } from "./auto-scaling.ts";
import { isCompleted } from "./hooks.ts";
import { latestStartOf, type Task } from "./schedule.ts";
import { isReady, takesPods } from "./scope.ts";
import type { Drain, Slots } from "./store.ts";

/** The `Ready` condition decides instead, since this taint lags behind it. */
const NOT_READY_TAINT = "node.kubernetes.io/not-ready";

export type List = keyof Slots;

export interface Standing {
  tasks: readonly Task[];
  drain: Pick<Drain, "completed">;
  /** The instance's Nodes that are ours, or undefined if the cluster did not answer. */
  nodes: readonly Node[] | undefined;
  /** Whether the Node is gone, or the instance is down. */
  isOver: boolean;
  /** Whether a Node still has our marks. */
  isMarked: boolean;
  /** Whether the instance is among the holders now. */
  holdsTurn: boolean;
}

/** The lists of the slots item that the instance belongs in. */
export function listsFor({ tasks, drain, nodes, isOver, isMarked, holdsTurn }: Standing): List[] {
  if (isOver) return [];
  const begun = tasks.filter(({ voluntary, progress }) => voluntary && progress.began !== undefined);
  const hasPassedOn = (task: Task) => task.progress.stalled || isCompleted(drain, task);
  const isDrained = begun.some((task) => task.level === "drain" && !hasPassedOn(task));
  const isBack = !isMarked && nodes?.every(isReady);
  const isReturning = holdsTurn && !isBack && !begun.some(hasPassedOn);
  return [
    ...(isDrained || isReturning ? (["holders"] as const) : []),
    ...(begun.some(({ level }) => level === "cordon") ? (["cordoned"] as const) : []),
  ];
}

/** Whether AWS is about to take the instance, so that waiting would only cost the Node its drain. */
export function isLimitLifted(task: Task, { holding, facts }: Pick<Drain, "holding" | "facts">, now: number): boolean {
  // A drill's heartbeat is refused too, and so is one for a hook that was misnamed.
  const hasLapsed = task.hold !== undefined && holding?.lapsed === true && isLeaving(facts.scaling?.member);
  return hasLapsed || now >= latestStartOf(task);
}

/** Whether no other Node could take the pods of the instance. Those of the `taken` instances are about to be cordoned. */
export function isLastNode(instance: string, nodes: readonly Node[], taken: readonly string[]): boolean {
  const tolerated = new Set(nodes.filter((node) => instanceIdOf(node) === instance).flatMap(barriersOf));
  const excluded = new Set<string | undefined>([instance, ...taken]);
  return !nodes.some(
    (node) =>
      takesPods(node) && !excluded.has(instanceIdOf(node)) && barriersOf(node).every((each) => tolerated.has(each)),
  );
}

function barriersOf({ spec }: Node): string[] {
  return (spec?.taints ?? [])
    .filter(({ key, effect }) => effect !== "PreferNoSchedule" && key !== NOT_READY_TAINT)
    .map(({ key, value = "", effect }) => `${key}=${value}:${effect}`);
}
