// What to do about a Node whose instance EC2 does not know. Pure.
import type { Node } from "../../shared/kube/resources.ts";
import { isReady, isUninitialised, readyCondition } from "./node-state.ts";

/** EC2 learns of a new instance within minutes. After that the sweep is often enough to ask. */
const EAGER_SECONDS = 600;

export type Verdict = { do: "delete" | "leave" } | { do: "wait"; seconds: number };

export function judgeAbsence(node: Node, absentSince: number, graceSeconds: number, now: number): Verdict {
  const absentFor = (now - absentSince) / 1000;
  const eager = isUninitialised(node) && absentFor < EAGER_SECONDS;
  const soon = eager ? Math.min(30, Math.max(1, absentFor / 4)) : Infinity;
  if (isReady(node)) return eager ? { do: "wait", seconds: soon } : { do: "leave" };

  // A Node that was ready in between was alive, whatever EC2 said before that.
  const unreadySince = Date.parse(readyCondition(node)?.lastTransitionTime ?? "") || 0;
  const left = graceSeconds - (now - Math.max(absentSince, unreadySince)) / 1000;
  return left > 0 ? { do: "wait", seconds: Math.min(left, soon) } : { do: "delete" };
}
