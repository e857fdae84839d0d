// Gives Nodes their routes, and says in their condition whether they have them all.
import { WriteConflict } from "../../shared/aws/item.ts";
import { Ec2Error, hasEc2Code } from "../../shared/ec2/client.ts";
import type { Instance } from "../../shared/ec2/instances.ts";
import { messageOf, Waiting } from "../../shared/errors.ts";
import { isGone, isStale } from "../../shared/kube/errors.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { again, done, failed, type Outcome, terminal } from "../../shared/runtime/outcome.ts";
import { observe } from "../../shared/telemetry/metrics.ts";
import { timestamp } from "../../shared/time.ts";
import { hasPassed } from "./claims.ts";
import { isRunning, quotaOf } from "./decide.ts";
import { adoptRoute, disableCheck, installRoute, note, Outdated } from "./install.ts";
import { metrics } from "./metrics.ts";
import { CONDITION, conditionFor, type RoutedNode, says } from "./node.ts";
import type { Scope } from "./scope.ts";
import { isCheckSettled, type Slot, type Survey } from "./survey.ts";
import type { Withdrawal } from "./withdraw.ts";

/** Why a Node lacks something. */
interface Lack {
  outcome: Outcome;
  /** Known to be missing, and not about to come. Only that takes a working Node out of service. */
  lasting: boolean;
  /** For a Warning Event. */
  message?: string;
}

const soon: Lack = { outcome: again(), lasting: false };
/** The sweep tries again, and so does a change to the Node or a deletion in the table. */
const refused = (message: string): Lack => ({ outcome: terminal(new Error(message)), lasting: true, message });
const URGENCY: Outcome["is"][] = ["retry", "again", "terminal"];

export class Provision {
  readonly #scope: Scope;
  readonly #survey: Survey;
  readonly #withdrawal: Withdrawal;
  /** Tables and families in which EC2 has just refused a route. Asking for each Node would use up its rate. */
  readonly #full = new Set<string>();

  constructor(scope: Scope, survey: Survey, withdrawal: Withdrawal) {
    this.#scope = scope;
    this.#survey = survey;
    this.#withdrawal = withdrawal;
  }

  async node(node: RoutedNode): Promise<Outcome> {
    const scope = this.#scope;
    const lacks = await this.#provide(node);
    for (const { message } of lacks) {
      const event = { source: "route_controller", type: "Warning", reason: "FailedToCreateRoute" } as const;
      if (message) await scope.record(NODES, node, { ...event, message });
    }
    const routed = lacks.length === 0;
    const isKnown = routed || !node.available || lacks.some(({ lasting }) => lasting);
    // A Node that went while its routes were being made may have been cleaned up after too early.
    if (isKnown && !(await setCondition(scope, node, routed))) return again(0);
    const outcomes = lacks.map(({ outcome }) => outcome);
    return URGENCY.flatMap((is) => outcomes.filter((outcome) => outcome.is === is))[0] ?? done;
  }

  async #provide(node: RoutedNode): Promise<Lack[]> {
    const { problem } = this.#survey;
    const standing = this.#survey.of(node);
    // The provider id's arrival is a hint of its own, whereas EC2 may take a while to know a new instance.
    if (!standing) return [node.instanceId ? soon : { outcome: done, lasting: false }];
    const { instance, slots } = standing;
    // A mistake in the configuration is no reason to take every Node out of service.
    const lacks = problem ? [{ ...refused(`Could not create routes: ${problem}`), lasting: false }] : [];
    const attempt = async (doing: string, work: () => Promise<Lack | undefined>) => {
      const lack = await work().catch((error: unknown) => this.#lackFrom(doing, error));
      if (lack) lacks.push(lack);
    };
    if (slots.length > 0 && isRunning(instance) && !isCheckSettled(node, standing)) {
      await attempt(`switch off the source/destination check of ${instance.InstanceId}`, () =>
        disableCheck(this.#scope, node, standing).then(() => undefined),
      );
    }
    for (const slot of slots) await attempt(creating(slot), () => this.#route(node, instance, slot));
    return lacks;
  }

  async #route(node: RoutedNode, instance: Instance, slot: Slot): Promise<Lack | undefined> {
    const scope = this.#scope;
    const { step, record, route } = slot;
    if (step === "keep") return undefined;
    if (step === "adopt") return adoptRoute(scope, node, instance, slot).then(() => undefined);
    if (step === "foreign") {
      const what = route?.blackhole ? "a blackhole route" : `a route to ${route?.targets.join(", ")}`;
      return refused(`Could not ${creating(slot)}: it has ${what} for that destination, which is not Outboard's`);
    }
    if (step === "remove" || step === "wait") {
      if (record && step === "remove") await this.#withdrawal.route(record);
      // A kubelet that reports is ahead of EC2. Any other's return is a hint.
      return { outcome: node.alive ? again() : done, lasting: instance.State?.Name !== "pending" };
    }
    if (record && record.uid !== node.uid && !(await hasPassed(scope, record, node))) {
      const message = `Could not ${creating(slot)}: Node ${record.node} of cluster ${record.cluster} may still hold it`;
      return { outcome: again(), lasting: true, message };
    }
    return this.#install(node, instance, slot);
  }

  async #install(node: RoutedNode, instance: Instance, slot: Slot): Promise<Lack | undefined> {
    const quota = quotaOf(slot.place);
    if (slot.step === "create" && this.#full.has(quota)) {
      // A pending record is how a deletion finds those who wait.
      await note(this.#scope, node, instance, slot, "pending");
    } else {
      try {
        await installRoute(this.#scope, node, instance, slot);
        return undefined;
      } catch (error) {
        if (!hasEc2Code(error, "RouteLimitExceeded")) throw error;
        this.#full.add(quota);
        observe(metrics.tableFull, 1, { RouteTable: slot.place.tableId });
      }
    }
    return refused(`Could not ${creating(slot)}: the table is full (RouteLimitExceeded)`);
  }

  #lackFrom(doing: string, error: unknown): Lack {
    if (this.#scope.signal.aborted) return { outcome: again(0), lasting: false };
    const isRace =
      error instanceof WriteConflict || error instanceof Outdated || hasEc2Code(error, "RouteAlreadyExists");
    if (isRace || error instanceof Waiting) return soon;
    const message = `Could not ${doing}: ${messageOf(error)}`;
    return { outcome: failed(error), lasting: error instanceof Ec2Error, message };
  }
}

const creating = ({ place }: Slot) => `create the route for ${place.cidr} in ${place.tableId}`;

/** False if the Node turns out to be gone. */
async function setCondition({ kube }: Scope, node: RoutedNode, routed: boolean): Promise<boolean> {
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
