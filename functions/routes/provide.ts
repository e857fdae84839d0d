// Gives Nodes their routes, and says in their condition whether they have them all.

import { Ec2Error, hasEc2Code } from "../../shared/ec2/client.ts";
import { isGone, isStale } from "../../shared/kube/errors.ts";
import { fixFor } from "../../shared/sdk/fixes.ts";
import {
  again,
  done,
  failed,
  type Instance,
  messageOf,
  NODES,
  type Outcome,
  observe,
  terminal,
  timestamp,
  Waiting,
  WriteConflict,
} from "../../shared/sdk.ts";
import { secondsSince } from "../../shared/time.ts";
import { hasPassed } from "./claims.ts";
import type { RoutesContext } from "./context.ts";
import { isRunning, leadsTo, quotaOf } from "./decide.ts";
import { adoptRoute, disableCheck, installRoute, note, Outdated } from "./install.ts";
import { metrics } from "./metrics.ts";
import { CONDITION, conditionFor, type RoutedNode, says } from "./node.ts";
import { isCheckSettled, type NodeRoutes, type Slot, type Survey } from "./survey.ts";
import type { Withdrawal } from "./withdraw.ts";

/** Why a Node lacks something. */
interface Gap {
  outcome: Outcome;
  /** Known to be missing, and not about to come. Only that takes a working Node out of service. */
  lasting: boolean;
  warning?: { message: string; fix: string };
}

const soon: Gap = { outcome: again(), lasting: false };
/** The sweep tries again, and so does a change to the Node or a deletion in the table. */
function refused(message: string, fix: string, lasting = true): Gap {
  return { outcome: terminal(new Error(message)), lasting, warning: { message, fix } };
}

/** A new Node may not name its instance yet, and EC2 may not know it yet. */
const YOUNG_SECONDS = 120;
const NOT_OURS = "if the machine is not in that account and region, annotate the Node outboard.dev/unmanaged=true";
const URGENCY: Outcome["is"][] = ["retry", "again", "terminal"];

export class Provision {
  readonly #context: RoutesContext;
  readonly #survey: Survey;
  readonly #withdrawal: Withdrawal;
  /** Tables and families in which EC2 has just refused a route. Asking for each Node would use up its rate. */
  readonly #full = new Set<string>();

  constructor(context: RoutesContext, survey: Survey, withdrawal: Withdrawal) {
    this.#context = context;
    this.#survey = survey;
    this.#withdrawal = withdrawal;
  }

  async node(node: RoutedNode): Promise<Outcome> {
    const context = this.#context;
    const observed = this.#survey.of(node);
    const gaps = observed ? await this.#provide(node, observed) : [this.#unknown(node)];
    const warnings = gaps.flatMap(({ warning }) => warning ?? []);
    if (warnings.length > 0) {
      const all = (part: "message" | "fix") => [...new Set(warnings.map((each) => each[part]))].join("; ");
      const source = "route_controller";
      context.warn(NODES, node, { source, reason: "FailedToCreateRoute", message: all("message"), fix: all("fix") });
    }
    const routed = gaps.length === 0;
    // A machine that is not known to be ours, or whose route works without us, is not taken out of service.
    const isOurs = observed && !(observed.slots.length > 0 && observed.slots.every((slot) => works(observed, slot)));
    const isKnown = routed || (isOurs && (!node.available || gaps.some(({ lasting }) => lasting)));
    // A Node that went while its routes were being made may have been cleaned up after too early.
    if (isKnown && !(await setCondition(context, node, routed))) return again(0);
    const outcomes = gaps.map(({ outcome }) => outcome);
    return URGENCY.flatMap((is) => outcomes.filter((outcome) => outcome.is === is))[0] ?? done;
  }

  #unknown({ instance, created, unmanaged }: RoutedNode): Gap {
    const { region } = this.#context.ec2;
    const age = secondsSince(created);
    if (unmanaged && (!instance || age >= YOUNG_SECONDS)) return { outcome: done, lasting: false };
    const fix = instance
      ? `check the cluster's region and roleArn; ${NOT_OURS}`
      : `switch on cloudNodes, or give the kubelet a valid --provider-id; ${NOT_OURS}`;
    const why = instance ? `EC2 in ${region} knows no instance ${instance.id}` : "the Node names no instance";
    const message = `Could not create routes: ${why}`;
    if (age >= YOUNG_SECONDS || !(instance?.zone ?? region).startsWith(region)) return refused(message, fix, false);
    // The provider id's arrival is a hint of its own, whereas EC2 gives none when it learns of an instance.
    return { outcome: instance ? failed(new Waiting(message, { fix })) : again(YOUNG_SECONDS - age), lasting: false };
  }

  async #provide(node: RoutedNode, observed: NodeRoutes): Promise<Gap[]> {
    const { problem } = this.#survey;
    const { instance, slots } = observed;
    const fix = "tag the tables, or correct routeTableIds, clusterId, region or roleArn";
    // A mistake in the configuration is no reason to take every Node out of service.
    const gaps = problem ? [refused(`Could not create routes: ${problem}`, fix, false)] : [];
    const attempt = async (doing: string, work: () => Promise<Gap | undefined>, slot?: Slot) => {
      const gap = await work().catch((error: unknown) => this.#gapFrom(doing, error));
      if (gap) gaps.push(slot && isFurther(slot, slots) ? { ...gap, lasting: false } : gap);
    };
    if (slots.some(({ step }) => step !== "refuse") && isRunning(instance) && !isCheckSettled(node, observed)) {
      await attempt(`switch off the source/destination check of ${instance.InstanceId}`, () =>
        disableCheck(this.#context, node, observed).then(() => undefined),
      );
    }
    for (const slot of slots) await attempt(creating(slot), () => this.#route(node, instance, slot), slot);
    return gaps;
  }

  async #route(node: RoutedNode, instance: Instance, slot: Slot): Promise<Gap | undefined> {
    const context = this.#context;
    const { step, record, route, objection } = slot;
    if (objection) {
      const verb = works({ instance }, slot) ? "Left a working route as it is" : "Refused to create a route";
      return refused(`${verb}: ${objection.why}`, objection.fix, false);
    }
    if (step === "keep") return undefined;
    if (step === "adopt") return adoptRoute(context, node, instance, slot).then(() => undefined);
    if (step === "foreign") {
      const what = route?.blackhole ? "a blackhole route" : `a route to ${route?.targets.join(", ")}`;
      return refused(
        `Could not ${creating(slot)}: it has ${what} for that destination, which is not Outboard's`,
        "delete that route if it is a leftover; if another cluster uses it, give both one network, or separate ranges",
      );
    }
    if (step === "remove" || step === "wait") {
      if (record && step === "remove") await this.#withdrawal.route(record);
      // A kubelet that reports is ahead of EC2. Any other's return is a hint.
      const why = `Could not ${creating(slot)}: instance ${instance.InstanceId} is ${instance.State?.Name}`;
      const ahead = failed(new Waiting(why, { fix: "start the instance, or correct the Node's provider id" }));
      return { outcome: node.alive ? ahead : done, lasting: instance.State?.Name !== "pending" };
    }
    if (record && record.uid !== node.uid && !(await hasPassed(context, record, node))) {
      const message = `Could not ${creating(slot)}: Node ${record.node} of cluster ${record.cluster} may still hold it`;
      const fix = "see outboard cidrs for an overlap, or for a cluster that is not adopted";
      return { outcome: again(), lasting: true, warning: { message, fix } };
    }
    return this.#install(node, instance, slot);
  }

  async #install(node: RoutedNode, instance: Instance, slot: Slot): Promise<Gap | undefined> {
    const quota = quotaOf(slot.place);
    if (slot.step === "create" && this.#full.has(quota)) {
      // A pending record is how a deletion finds those who wait.
      await note(this.#context, node, instance, slot, "pending");
    } else {
      try {
        await installRoute(this.#context, node, instance, slot);
        return undefined;
      } catch (error) {
        if (!hasEc2Code(error, "RouteLimitExceeded")) throw error;
        this.#full.add(quota);
        observe(metrics.tableFull, 1, { RouteTable: slot.place.tableId });
      }
    }
    return refused(
      `Could not ${creating(slot)}: the table is full (RouteLimitExceeded)`,
      'raise the VPC quota "Routes per route table", or delete routes that nothing needs',
    );
  }

  #gapFrom(doing: string, error: unknown): Gap {
    if (this.#context.signal.aborted) return { outcome: again(0), lasting: false };
    const isRace =
      error instanceof WriteConflict || error instanceof Outdated || hasEc2Code(error, "RouteAlreadyExists");
    if (isRace) return soon;
    if (error instanceof Waiting) return { outcome: failed(error), lasting: false };
    const message = `Could not ${doing}: ${messageOf(error)}`;
    return { outcome: failed(error), lasting: error instanceof Ec2Error, warning: { message, fix: fixFor(error) } };
  }
}

/** Whether a route that we refuse to touch carries the Node's traffic all the same. */
function works({ instance }: Pick<NodeRoutes, "instance">, { step, route }: Slot): boolean {
  return step === "refuse" && route !== undefined && !route.blackhole && leadsTo(instance, route);
}

/** A route that the Node has never had, while another table carries its traffic. The Node works as well as before. */
function isFurther({ place, record }: Slot, slots: readonly Slot[]): boolean {
  const carries = (other: Slot) => other.place.cidr === place.cidr && ["keep", "adopt"].includes(other.step);
  return record?.state !== "created" && slots.some(carries);
}

const creating = ({ place }: Slot) => `create the route for ${place.cidr} in ${place.tableId}`;

/** False if the Node turns out to be gone. */
async function setCondition({ kube }: RoutesContext, node: RoutedNode, routed: boolean): Promise<boolean> {
  if (says(node, routed)) return true;
  const [wanted, now] = [conditionFor(routed), timestamp()];
  const lastTransitionTime = node.condition?.status === wanted.status ? node.since : now;
  const conditions = [{ type: CONDITION, ...wanted, lastHeartbeatTime: now, lastTransitionTime }];
  const patch = { metadata: { uid: node.uid }, status: { conditions } };
  try {
    await kube.patch(NODES, node, patch, { type: "strategic", subresource: "status" });
    return true;
  } catch (error) {
    if (isGone(error, node.name) || isStale(error)) return false;
    throw error;
  }
}
