// Which controllers a member gets. The commands and the `clusters` function decide that alike, in three steps: what its
// labels ask for, whether each new controller can work there, and the member that follows from both.
import { isDeepStrictEqual } from "node:util";
import pMap from "p-map";
import { disagreement, type Group, outsideOf, own, SELF, selects } from "../config/groups.ts";
import type { Labels } from "../kube/selector.ts";
import { accountOf, HEALTH_CONTROLLER, WATCHER } from "../names.ts";
import { type Description, type Offer, profileWith } from "./description.ts";
import { frozenIn, type Member, type Obstacle } from "./members.ts";
import { describeRights, type ProbeRequest, type ProbeResult, rightsIn } from "./probe.ts";

/** A member has to fit in a parameter with its labels, and those that were approved. */
const MAX_LABELS_LENGTH = 3000;

export interface Plan {
  groups: Group[];
  /** What it may run, once each has passed its check. */
  wanted: Offer[];
  /** What is wrong with its labels. While there is something, it gets no controller that it does not have. */
  refusal: Obstacle | undefined;
  /** Controllers that wait for the operator's approval. */
  withheld: string[];
}

export const runsOf = (offers: readonly Offer[]) =>
  Object.fromEntries(offers.map(({ controller, group }) => [controller, group]));
const isRunning = (member: Member, { controller, group }: Offer) => own(member.runs, controller) === group;

function offersTo({ config, region, offers = [] }: Description, member: Member, labels: Labels) {
  const selecting = (config.groups ?? []).filter(({ selector }) => selects(selector, { labels }));
  const groups = selecting.filter((group) => !outsideOf(group, member, region));
  const isGiven = ({ controller, group, selector }: Offer) =>
    group
      ? groups.some(({ name }) => name === group)
      : controller !== HEALTH_CONTROLLER && groups.length > 0 && selects(selector ?? "", { labels });
  return {
    groups,
    offers: offers.filter(isGiven),
    outside: selecting.flatMap((group) => outsideOf(group, member, region) ?? []),
  };
}

export function planFor(description: Description, member: Member): Plan {
  const { labels, discovered, eks } = member;
  const { groups, offers, outside } = offersTo(description, member, labels);
  const relabel = discovered ? "change its tags" : "change its labels";
  const refusals = outside.map((problem) => ({ problem, fix: `${relabel}, or add that to the group and deploy` }));
  if (JSON.stringify(labels).length > MAX_LABELS_LENGTH)
    refusals.push({ problem: `its labels have over ${MAX_LABELS_LENGTH} characters`, fix: relabel });
  const approved = discovered?.approved ? offersTo(description, member, discovered.approved).offers : [];
  const [wanted, withheld]: [Offer[], string[]] = [[], []];
  for (const [controller, rivals] of Map.groupBy(offers, (offer) => offer.controller)) {
    const offer = rivals.find((each) => isRunning(member, each)) ?? (rivals[0] as Offer);
    if (rivals.some(({ digest }) => digest !== offer.digest)) {
      const problem = disagreement(
        controller,
        rivals.map(({ group }) => group),
      );
      refusals.push({ problem, fix: `${relabel}, or make the groups agree and deploy` });
    }
    if (eks && offer.refusalOnEks)
      refusals.push({
        problem: `it is an EKS cluster, and in the group ${offer.group} ${offer.refusalOnEks}`,
        fix: relabel,
      });
    else if (discovered && offer.needsApproval && !approved.includes(offer)) withheld.push(controller);
    else wanted.push(offer);
  }
  const [refusal] = refusals;
  return { groups, wanted: refusal ? wanted.filter((offer) => isRunning(member, offer)) : wanted, refusal, withheld };
}

/** By offer: what keeps it out, or undefined if it has passed. */
export type Verdicts = ReadonlyMap<Offer, Obstacle | undefined>;

export const isDryRun = ({ profiles }: Description, { profile }: Offer) =>
  profiles[profile]?.controllers[0]?.dryRun === true;

/** Has each controller that would be new, and the watcher, try its own identity and rights in the cluster. */
export async function check(
  description: Description,
  name: string,
  member: Member,
  probeAs: (identity: string, request: ProbeRequest) => Promise<ProbeResult>,
): Promise<Verdicts> {
  const connect = `run outboard connect --cluster ${name} --context CONTEXT`;
  async function verdictOn(offer: Offer): Promise<Obstacle | undefined> {
    const { controller, group } = offer;
    // In EKS, AWS runs the control plane, and that has no rival to any controller that EKS may have.
    if (!member.eks && !isDryRun(description, offer) && !member.checked?.includes(controller))
      return { problem: `${controller} is new there, and has to be installed and checked`, fix: connect };
    const { rules } = profileWith(description, name, { [controller]: group });
    for (const identity of [controller, WATCHER].filter((each) => own(rules, each))) {
      const result = await probeAs(identity, { probe: name, rights: rules[identity]?.flatMap(rightsIn) ?? [] });
      if (result.state === "reachable" && result.denied.length === 0) continue;
      const cause = result.state === "reachable" ? `it may not ${describeRights(result.denied)}` : result.reason;
      const fix = member.discovered ? consentFor(description, member, cause) : connect;
      return { problem: `${identity} cannot work there yet: ${cause.slice(0, 300)}`, fix };
    }
    return undefined;
  }
  const fresh = planFor(description, member).wanted.filter((offer) => !isRunning(member, offer));
  return new Map(await pMap(fresh, async (offer) => [offer, await verdictOn(offer)] as const, { concurrency: 4 }));
}

/** The step that a discovered cluster's owner has yet to take, going by the cluster's answer. */
export function consentFor(description: Description, member: Member, answer: string): string {
  if (/: 401 /.test(answer)) return "its owner creates an access entry for each role that outboard roles prints";
  if (!/: 403 |^it may not /.test(answer)) return "check that the functions can reach its API server";
  const groups = planFor(description, member).groups.map(({ name }) => `--group ${name}`);
  return `its owner applies the output of outboard manifests ${groups.join(" ")}`;
}

/** The member with the controllers that it keeps and those that have passed. The others that it had are frozen. */
export function admit(description: Description, name: string, member: Member, verdicts: Verdicts): Member {
  const { groups, wanted, refusal, withheld } = planFor(description, member);
  const hasPassed = (offer: Offer) => verdicts.has(offer) && !verdicts.get(offer);
  const runs = runsOf(wanted.filter((offer) => isRunning(member, offer) || hasPassed(offer)));
  const frozen = frozenIn(member, runs);
  const failed = wanted.map((offer) => verdicts.get(offer)).find(Boolean);
  const unapproved = withheld.length > 0 && {
    problem: `it gets ${withheld.join(", ")} only once the operator has approved it with these tags`,
    fix: `outboard approve --cluster ${name}`,
  };
  const unselected = groups.length === 0 && {
    problem: "no group selects it",
    fix: member.discovered ? "correct its tags" : `see its labels with outboard label --cluster ${name}`,
  };
  const waiting = refusal ?? failed ?? (unapproved || unselected || undefined);
  return { ...member, runs, frozen: frozen.length > 0 ? frozen : undefined, waiting };
}

/** A discovered member with the labels of its present tags. Tags that are refused change nothing, and are the obstacle. */
export function retagged(
  description: Description,
  member: Member,
  labels: Labels,
): { member: Member; refusal?: Obstacle } {
  const { trustedAccounts = [] } = description.config.discovery?.eks ?? {};
  const isTrusted = trustedAccounts.includes(accountOf(member.roleArn) ?? SELF);
  const next = { ...member, labels, discovered: { approved: isTrusted ? labels : member.discovered?.approved } };
  const { refusal } = isDeepStrictEqual(labels, member.labels) ? { refusal: undefined } : planFor(description, next);
  return refusal
    ? { member: { ...member, discovered: { approved: member.discovered?.approved } }, refusal }
    : { member: next };
}
