// One pass over one Service: work in several clusters side by side, of which none may fail or hold up another.
import { isDeepStrictEqual } from "node:util";
import { getOrCreate } from "../../shared/collections.ts";
import { isActive, isRemembered } from "../../shared/kube/disputes.ts";
import { isAlreadyExists, isGone, isStale, NoAnswer } from "../../shared/kube/errors.ts";
import {
  ClusterUnavailable,
  type Config,
  digest,
  hasCode,
  type KubeEvent,
  messageOf,
  Paused,
} from "../../shared/sdk.ts";
import { clock, nextTurn } from "../../shared/time.ts";
import { type Job, json, type ServiceRef, union } from "./api.ts";
import type { FleetHealth } from "./health.ts";
import { type Access, Member } from "./member.ts";
import type { Membership, Settings } from "./settings.ts";
import { fitted, type ServiceRecord } from "./store.ts";

/**
 * For how long a member may keep the others waiting in one pass. A change can wait for the pass before its own too, so
 * this is under half of the two seconds that are promised. Time in which nobody was ahead is added: in a burst every
 * cluster is slow, and leaving one out would only make more work.
 */
const ALLOWANCE_MS = 800;

/** While more than these, and most of the members, are behind, it is this process that is slow. */
const FEW = 8;

export interface Environment<Facts> {
  config: Config;
  settings: Settings;
  membership: Membership;
  health: FleetHealth;
  record: ServiceRecord<Facts> | undefined;
  /** The cluster that is being caught up. Such a pass waits for every member, since no change waits for it. */
  catchingUp?: string | undefined;
  /** For a part of a sweep: the clusters that it has listed. The others are taken to be as they should. */
  only?: ReadonlySet<string> | undefined;
  access(cluster: string): Access;
  save(record: ServiceRecord<Facts> | undefined): Promise<void>;
}

export class Late extends Error {}
class Down extends Error {}

export interface Failure {
  cluster: string;
  job: Job;
  is: "late" | "raced" | "paused" | "down" | "unreachable" | "held" | "failed";
  message: string;
  error?: unknown;
  until?: number;
}

/** These say nothing of the cluster yet: another pass follows, and will. */
export const isPending = ({ is }: Failure) => is === "late" || is === "raced" || is === "paused";

export interface Task<T> {
  /** Undefined unless the work has succeeded in time. */
  value: T | undefined;
  ended: Promise<void>;
}

export class Pass<Facts> {
  readonly ref: ServiceRef;
  readonly env: Environment<Facts>;
  /** Those that the settings name, unless the operator has disconnected them. They may be unreachable or frozen. */
  readonly members: string[];
  /** The members, and every other cluster that is connected. */
  readonly joined: string[];
  /** The clusters that may hold something of ours. */
  readonly involved: Set<string>;
  lastKnown: ServiceRecord<Facts>["lastKnown"] = [];
  readonly #failures: Failure[] = [];
  readonly #members = new Map<string, Member>();
  /** The work that has not ended, of each member that has any. */
  readonly #open = new Map<Member, Set<{ job: Job }>>();
  /** How long the others have waited for each cluster. */
  readonly #delays = new Map<Member, number>();
  readonly #answered = new Set<Member>();
  readonly #warned: string[] = [];
  readonly #frozen: string[];
  readonly #created: Map<string, string>;
  #isPartial = false;
  #busyMs = 0;
  #wake = () => {};

  constructor(ref: ServiceRef, env: Environment<Facts>) {
    const { membership, health, record, catchingUp } = env;
    const recorded = new Set(record?.clusters);
    const isKept = (name: string) => !health.get(name)?.removed;
    this.ref = ref;
    this.env = env;
    this.#created = new Map(record?.created);
    // A frozen cluster is like one that is down: what it gave stands as it was last seen.
    this.#frozen = membership.dropped
      .filter(({ name, isKnownFrozen }) => (record ? recorded.has(name) : isKnownFrozen) && isKept(name))
      .map(({ name }) => name);
    this.members = [...membership.members.filter(isKept), ...this.#frozen];
    this.joined = [...membership.served, ...this.#frozen].filter(
      (name) => health.get(name)?.state !== "disconnected" || this.members.includes(name),
    );
    this.involved = new Set(this.joined.filter((name) => recorded.has(name) || name === catchingUp));
  }

  member(name: string): Member {
    return getOrCreate(this.#members, name, () => {
      const { record, health, catchingUp, access } = this.env;
      const member = new Member(name, this.ref, () => access(name));
      const { probe = "answering", slowUntil = 0 } = health.get(name) ?? {};
      member.isKnown = record !== undefined;
      member.holds = record?.holds.filter(({ cluster }) => cluster === name) ?? [];
      member.mayOverlap = record?.overlapping?.includes(name) ?? false;
      member.createdUid = this.#created.get(name);
      if (this.#frozen.includes(name))
        member.leftOut = new Down("it is frozen, because its labels are no longer selected");
      else if (probe !== "answering") member.leftOut = new Down(`it is ${probe}`);
      else if (!catchingUp && slowUntil > clock.now()) member.leftOut = new Late("it is slow");
      return member;
    });
  }

  /** Begins work in a cluster. Whatever it throws becomes one of the `failures`. */
  start<T>(cluster: string, job: Job, work: (member: Member) => Promise<T>): Task<T> {
    const member = this.member(cluster);
    if (!member.leftOut && this.env.only?.has(cluster) === false) {
      this.#isPartial = true;
      return { value: undefined, ended: Promise.resolve() };
    }
    const running = member.leftOut ? Promise.reject(member.leftOut) : work(member);
    const open = { job };
    const task: Task<T> = {
      value: undefined,
      ended: running.then(
        (value) => {
          if (!this.#close(member, open)) return;
          task.value = value;
          this.#answered.add(member);
        },
        (error: unknown) => {
          if (this.#close(member, open)) this.#fail(member, job, error);
        },
      ),
    };
    getOrCreate(this.#open, member, () => new Set()).add(open);
    return task;
  }

  /** Waits for the work that has begun, and leaves out each member that keeps the others waiting for too long. */
  async wait(): Promise<void> {
    while (this.#open.size > 0) {
      const awaited = this.#awaited();
      const allowance = ALLOWANCE_MS + this.#busyMs;
      const left = (member: Member) => allowance - (this.#delays.get(member) ?? 0);
      const started = clock.now();
      await this.#nextEnd(awaited.length > 0 ? Math.min(...awaited.map(left)) : undefined);
      const elapsed = clock.now() - started;
      if (awaited.length === 0) this.#busyMs += elapsed;
      for (const member of awaited) {
        this.#delays.set(member, (this.#delays.get(member) ?? 0) + elapsed);
        if (left(member) > 0) continue;
        for (const { job } of this.#open.get(member) ?? []) this.#fail(member, job, new Late("it is slow"));
        this.#open.delete(member);
      }
    }
  }

  /** What has gone wrong so far, and what is on hold. */
  get failures(): Failure[] {
    const holds = [...this.#members.values()].flatMap(({ holds }) =>
      holds.filter((hold) => isActive(hold, clock.now())),
    );
    const held = holds.map(
      ({ cluster, job, message, until }): Failure => ({ cluster, job, is: "held", message, until }),
    );
    return [...this.#failures, ...held];
  }

  /** For a condition: each of those clusters that is not ready or has failed at those jobs, with the cause. */
  causes(clusters: readonly string[], jobs: readonly Job[], providers: readonly string[]): string[] {
    const failures = Map.groupBy(this.failures, ({ cluster }) => cluster);
    return clusters.flatMap((cluster) => {
      const { state, probe, expired } = this.env.health.get(cluster) ?? {};
      const withdrawn = expired && providers.includes(cluster) ? ", and its endpoints are withdrawn" : "";
      const messages =
        state === "notReady"
          ? [`it is not ready (${probe === "answering" ? "recovering" : probe})${withdrawn}`]
          : (failures.get(cluster) ?? []).flatMap((each) =>
              jobs.includes(each.job) && !isPending(each) ? each.message : [],
            );
      return union(messages).map((message) => `cluster ${cluster}: ${message}`);
    });
  }

  /** Of the warnings that apply to that object now, those that are yet to be recorded. Call it before `save`. */
  newWarnings(uid: string, warnings: readonly KubeEvent[]): KubeEvent[] {
    const idOf = (event: KubeEvent) => digest([uid, event], 8);
    this.#warned.push(...warnings.map(idOf));
    return warnings.filter((event) => !this.env.record?.warned.includes(idOf(event)));
  }

  /** Stores the record if it has changed. It goes once no cluster is `active` or owed a cleanup, unless `isLive`. */
  async save(facts: Facts, active: readonly string[], isLive: boolean): Promise<void> {
    const { record: before } = this.env;
    // Only status and Events follow, which few passes write. They have an allowance of their own.
    this.#delays.clear();
    const failing = new Set(this.failures.map(({ cluster }) => cluster));
    const owed = union([...this.involved].filter((name) => failing.has(name) && !active.includes(name)));
    const clusters = union(active, owed);
    const created = clusters.flatMap((name): [string, string][] => {
      const { createdUid } = this.member(name);
      return createdUid ? [[name, createdUid]] : [];
    });
    const holds = union([...this.#members.keys()]).flatMap((name) => this.member(name).holds);
    // A warning that could not be checked has not ended.
    const isUnsure = this.#isPartial || this.#failures.length > 0;
    const warned = union(this.#warned, isUnsure ? (before?.warned ?? []) : []).slice(0, 200);
    const suspects = clusters.filter((name) => this.member(name).mayOverlap);
    const overlapping = suspects.length > 0 ? suspects : undefined;
    const { lastKnown } = this;
    const record = fitted(json({ facts, clusters, owed, created, lastKnown, holds, overlapping, warned }));
    if (!isLive && clusters.length === 0) return before && this.env.save(undefined);
    if (isDeepStrictEqual(record, before)) return;
    await this.env.save({ ...record, holds: holds.filter((hold) => isRemembered(hold, clock.now())) });
  }

  /** The members that keep the others waiting. There are none while it is this process that is slow. */
  #awaited(): Member[] {
    if (this.env.catchingUp || this.#open.size > Math.max(FEW, this.#answered.size)) return [];
    const behind = [...this.#open.keys()];
    const ahead = this.#answered.size - behind.filter((member) => this.#answered.has(member)).length;
    return ahead > 0 && behind.length <= Math.max(FEW, ahead) ? behind : [];
  }

  /** Says no if the work had been given up on. */
  #close(member: Member, open: { job: Job }): boolean {
    const own = this.#open.get(member);
    if (!own?.delete(open)) return false;
    if (own.size === 0) this.#open.delete(member);
    this.#wake();
    return true;
  }

  /** A race of all open work would cost time and memory by the square of the fleet. */
  async #nextEnd(timeoutMs: number | undefined): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>();
    this.#wake = resolve;
    // After a stall of this process, answers that have arrived get their turn before anyone is called late.
    const due = () => void nextTurn().then(resolve);
    const cancel = timeoutMs === undefined ? undefined : clock.after(Math.max(1, timeoutMs), due);
    await promise;
    cancel?.();
  }

  #fail(member: Member, job: Job, error: unknown): void {
    const is = classify(error, this.env.catchingUp !== undefined);
    if (is === "late" || is === "unreachable") member.leftOut ??= error as Error;
    // The reason for an outage differs from call to call, and each change of a condition is a write.
    const message = error instanceof ClusterUnavailable ? `it is ${error.state}` : messageOf(error).slice(0, 500);
    this.#failures.push({ cluster: member.name, job, is, message, error });
  }
}

function classify(error: unknown, isCatchUp: boolean): Failure["is"] {
  if (error instanceof Late || (error instanceof NoAnswer && !isCatchUp)) return "late";
  if (error instanceof ClusterUnavailable || error instanceof NoAnswer) return "unreachable";
  if (error instanceof Down) return "down";
  if (error instanceof Paused) return "paused";
  const wasDeleted = hasCode(error, 404) && isGone(error, error.status?.details?.name ?? "");
  return isStale(error) || isAlreadyExists(error) || wasDeleted ? "raced" : "failed";
}
