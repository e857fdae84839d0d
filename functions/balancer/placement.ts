// Decides how many replicas each target gets.
import { DEFAULT_MAX_REPLICAS, type Spec, sum, totalOf, workloadId } from "./api.ts";
import { deal, type Share } from "./deal.ts";
import { Failure } from "./failure.ts";

export interface PodCounts {
  /** Pods that are Pending or Running. */
  total: number;
  /** Those of them that missed the startup deadline. */
  blocked: number;
}

export interface Placement {
  /** By target name. */
  replicas: Map<string, number>;
  /** How far the minimums exceed the total. */
  missing: number;
  /** Replicas, those for fallback included, that no target had room for. */
  overflow: number;
  /** Replicas placed on top of the total, to stand in for blocked ones. */
  fallback: number;
}

type Slot = Share & PodCounts;

/** Throws a `Failure` for a spec that cannot work. */
export function place(spec: Spec, pods: ReadonlyMap<string, PodCounts>): Placement {
  checkTargets(spec);
  const policy = policyOf(spec);
  const weights = new Map(Object.entries(spec.policy.proportions?.targetProportions ?? {}));
  const slots = spec.targets.map(({ name, minReplicas = 0, maxReplicas = DEFAULT_MAX_REPLICAS }) => {
    const { total = 0, blocked = 0 } = pods.get(name) ?? {};
    return { name, count: minReplicas, max: maxReplicas, weight: weights.get(name) ?? 0, total, blocked };
  });
  const placed = () => sum(slots.map(({ count }) => count));

  const [total, minimums] = [totalOf(spec), placed()];
  const overflow = policy(Math.max(0, total - minimums), slots);
  return {
    replicas: new Map(slots.map(({ name, count }) => [name, count])),
    missing: Math.max(0, minimums - total),
    overflow,
    fallback: Math.max(0, placed() - Math.max(total, minimums)),
  };
}

/** One blocked pod makes the pods that the target has yet to create suspect too. */
function shortfall({ count, total, blocked }: Slot): number {
  return blocked === 0 ? 0 : Math.max(0, count - (total - blocked));
}

function byPriority(replicas: number, ordered: Slot[]): number {
  let left = replicas;
  for (const slot of ordered) {
    const given = Math.min(left, slot.max - slot.count);
    slot.count += given;
    left += shortfall(slot) - given;
  }
  return left;
}

function byProportion(replicas: number, slots: Slot[]): number {
  const left = deal(replicas, slots);
  if (left > 0) return left;
  const healthy = slots.filter(({ blocked }) => blocked === 0);
  return deal(sum(slots.map(shortfall)), healthy);
}

/** The policy adds replicas to the slots and returns its overflow. The block of the other policy is ignored. */
function policyOf({ policy }: Spec): (replicas: number, slots: Slot[]) => number {
  if (policy.policyName === "priority") {
    const order = policy.priorities?.targetOrder ?? refuse("the priority policy needs spec.policy.priorities");
    const twice = repeated(order, (name) => name);
    if (twice) refuse(`targetOrder lists ${quote(twice[0])} twice`);
    const named = (slots: Slot[], name: string) =>
      slots.find((slot) => slot.name === name) ?? refuse(`targetOrder lists ${quote(name)}, which is not a target`);
    return (replicas, slots) =>
      byPriority(
        replicas,
        order.map((name) => named(slots, name)),
      );
  }
  if (policy.policyName === "proportional") {
    const weights =
      policy.proportions?.targetProportions ?? refuse("the proportional policy needs spec.policy.proportions");
    const negative = Object.entries(weights).find(([, weight]) => weight < 0);
    if (negative) refuse(`the proportion of ${quote(negative[0])} is negative`);
    return byProportion;
  }
  return refuse(`policyName must be priority or proportional, not ${quote(policy.policyName)}`);
}

/** The CRD refuses all of this, but an object may have been stored under a laxer one. */
function checkTargets({ targets }: Spec): void {
  const namesakes = repeated(targets, ({ name }) => name);
  if (namesakes) refuse(`two targets are named ${quote(namesakes[0].name)}`);
  const twins = repeated(targets, ({ scaleTargetRef }) => workloadId(scaleTargetRef));
  if (twins) refuse(`targets ${quote(twins[0].name)} and ${quote(twins[1].name)} are the same workload`);
  for (const { name, minReplicas = 0, maxReplicas = DEFAULT_MAX_REPLICAS } of targets) {
    if (minReplicas > maxReplicas) {
      refuse(`target ${quote(name)} has minReplicas ${minReplicas}, above its maxReplicas ${maxReplicas}`);
    }
  }
}

function repeated<T>(items: readonly T[], id: (item: T) => string): [T, T] | undefined {
  return [...Map.groupBy(items, id).values()].find((group): group is [T, T] => group.length > 1);
}

function quote(text: string): string {
  return JSON.stringify(text);
}

function refuse(detail: string): never {
  throw new Failure("ApplyingBalancerPolicy", detail, "change");
}
