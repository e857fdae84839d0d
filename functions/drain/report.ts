// What a drain tells the Node, the log and the dashboard.

import { fixFor } from "../../shared/sdk/fixes.ts";
import { ClusterUnavailable, type Context, count, messageOf, NODES, type Node, Paused } from "../../shared/sdk.ts";
import { plural, some } from "../../shared/text.ts";
import { metrics } from "./metrics.ts";
import { nameOf, type Pod } from "./pods.ts";
import type { Task } from "./schedule.ts";
import type { Drain } from "./store.ts";

export const SOURCE = "outboard.dev/drain";
const WARNINGS = ["EvictionBlocked", "DrainStalled", "DrainIncomplete", "NodeLostWithPods"];
/** What passes within a few looks is not worth a Warning. */
const WARN_FROM_FAILURES = 3;

/** Stands for a failed call that is not made again yet. */
export class BackingOff extends Error {}

/** The runtime reports an outage and a pause for the cluster as a whole. */
export const isRoutine = (error: unknown) =>
  [ClusterUnavailable, Paused, BackingOff].some((kind) => error instanceof kind);

export class Report {
  /** Those that get the Events. There are none while the cluster does not answer, and once the Node is gone. */
  nodes: readonly Node[] = [];
  readonly #context: Context;
  readonly #instance: string;
  readonly #drain: Drain;

  constructor(context: Context, instance: string, drain: Drain) {
    this.#context = context;
    this.#instance = instance;
    this.#drain = drain;
  }

  async say(reason: string, message: string): Promise<void> {
    const { log, record } = this.#context;
    const type = WARNINGS.includes(reason) ? "Warning" : "Normal";
    log[type === "Warning" ? "warn" : "info"](reason, { ...this.#fields, detail: message });
    await Promise.all(
      this.nodes.map(({ metadata }) => record(NODES, metadata, { source: SOURCE, type, reason, message })),
    );
  }

  /** Says whether this was the first time for the cause. A reason is told once for each `topic`. */
  async once({ progress: { told } }: Task, reason: string, message: string, topic?: string): Promise<boolean> {
    const id = topic ? `${reason} ${topic}` : reason;
    if (told.includes(id) || this.nodes.length === 0) return false;
    told.push(id);
    await this.say(reason, message);
    return true;
  }

  /** `pods` is undefined if the cluster could not be asked. */
  async lost(why: string, pods: readonly Pod[] | undefined): Promise<void> {
    if (this.#drain.lost) return;
    this.#drain.lost = true;
    count(metrics.lost, 1, { Cluster: this.#context.cluster.name });
    await this.say("NodeLostWithPods", `${why}, and ${remaining(pods)}`);
  }

  errors(errors: readonly unknown[]): void {
    const { log, warn, resolve } = this.#context;
    this.#drain.failures = errors.length > 0 ? this.#drain.failures + 1 : 0;
    const error = errors.find((each) => !isRoutine(each));
    if (error !== undefined)
      log.warn("a step of a drain failed; will retry", { ...this.#fields, error: messageOf(error) });
    for (const { metadata } of this.nodes) {
      if (errors.length === 0) resolve(NODES, metadata);
      else if (error !== undefined && this.#drain.failures >= WARN_FROM_FAILURES)
        warn(NODES, metadata, { reason: "DrainFailing", message: messageOf(error), fix: fixFor(error) });
    }
  }

  get #fields() {
    return { object: this.#drain.nodes.join(), instance: this.#instance };
  }
}

export function remaining(pods: readonly Pod[] | undefined): string {
  if (!pods) return "the cluster does not say which pods are left";
  const describe = (pod: Pod) => nameOf(pod) + (pod.metadata.deletionTimestamp ? " (terminating)" : "");
  return `it still has ${plural(pods.length, "pod")}: ${some(pods.map(describe))}`;
}
