// One look at EC2 for a set of Nodes, and whatever follows from it for each.

import { listNodes } from "../../shared/kube/nodes.ts";
import { fixFor } from "../../shared/sdk/fixes.ts";
import {
  again,
  type Context,
  done,
  eachKey,
  ec2For,
  failed,
  type Instance,
  instanceIdOf,
  messageOf,
  type Node,
  type Outcome,
  observe,
  terminal,
  Waiting,
} from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { lookUp, provesPlace, type Sought } from "./lookup.ts";
import { metrics } from "./metrics.ts";
import { isManaged, isReady, isUninitialised } from "./node-state.ts";
import { judgeAbsence, type Labels, networkLayer, ZONE_ID } from "./plan.ts";
import { type Absence, type Pair, Records, type Sighting } from "./records.ts";
import type { Settings } from "./settings.ts";
import { topologyOf } from "./topology.ts";
import { FIXES, warnOf } from "./warnings.ts";
import { deleteNode, update } from "./writes.ts";

/** The event that ends such a state can be lost, or arrive before `DescribeInstances` agrees with it. */
const IN_TRANSITION = ["stopping", "shutting-down"];
const TRANSITION_SECONDS = 20;

const stateOf = (instance: Instance) => instance.State?.Name ?? "";
const isEnding = (instance: Instance) => ["shutting-down", "terminated"].includes(stateOf(instance));

export class Pass {
  readonly sought: Sought[];
  readonly #context: Context<Settings>;
  readonly #settings: Settings;
  readonly #records: Records;
  /** By UID, as they were before this look. */
  readonly #sightings: ReadonlyMap<string, Sighting>;
  /** Whether the Nodes are all that the cluster has. */
  readonly #whole: boolean;
  /** EC2's answers vouch for no later time, however long this look takes. */
  readonly #askedAt: number;
  #absences: Promise<Map<string, Absence>> | undefined;
  #layers: Promise<(instance: Instance) => Labels> | undefined;
  #trusted: Promise<boolean> | undefined;

  static async begin(context: Context<Settings>, nodes: readonly Node[], whole = false): Promise<Pass> {
    const records = new Records(context);
    const unready = (node: Node, instanceId?: string) => (instanceId && !isReady(node) ? { node, instanceId } : []);
    // Before the lookup, so that a change of state is either seen by it or finds its Node.
    const [sightings] = await Promise.all([
      records.sightings(nodes, whole),
      records.expectEvents(nodes.flatMap((node) => unready(node, instanceIdOf(node)))),
    ]);
    const knownId = ({ metadata }: Node) => sightings.get(metadata.uid)?.instanceId;
    const askedAt = clock.now();
    const sought = await lookUp(context, nodes, knownId);
    const found = sought.flatMap(({ node, finding }): Pair[] =>
      finding.is === "found" ? [{ node, instanceId: finding.instance.InstanceId }] : [],
    );
    await Promise.all([
      records.expectEvents(found.filter(({ node }) => !instanceIdOf(node) && !isReady(node))),
      records.noteSightings(found.filter(({ node, instanceId }) => knownId(node) !== instanceId)),
    ]);
    return new Pass(context, sought, sightings, whole, askedAt);
  }

  private constructor(
    context: Context<Settings>,
    sought: Sought[],
    sightings: ReadonlyMap<string, Sighting>,
    whole: boolean,
    askedAt: number,
  ) {
    this.#askedAt = askedAt;
    this.sought = sought;
    this.#sightings = sightings;
    this.#context = context;
    this.#settings = context.settings;
    this.#records = new Records(context);
    this.#whole = whole;
  }

  /** One outcome for each Node, by position. */
  run(): Promise<Outcome[]> {
    return eachKey(this.#context, this.sought, async ({ node, finding }) => {
      if (finding.is === "found") return this.#found(node, finding.instance);
      // A ready Node loses its shutdown taint whatever EC2 says.
      if (isReady(node)) await update(this.#context, node);
      if (finding.is === "missing") return this.#missing(node, finding.why);
      if (finding.is === "error") return this.#failed(node, finding.error);
      await this.#forgetAbsence(node);
      return this.#stuck(node, "InstanceNotFound", finding.why, finding.fix);
    });
  }

  /** Whether EC2 knows any of the cluster's instances. If not, "not found" says more about us than about them. */
  trustsEc2(): Promise<boolean> {
    this.#trusted ??= (async () => {
      if (this.sought.some(({ node, finding }) => instanceIdOf(node) && finding.is === "found")) return true;
      const context = this.#context;
      const all = this.#whole ? this.sought : await lookUp(context, (await listNodes(context.kube)).filter(isManaged));
      for (const { finding } of all) if (finding.is === "error") throw finding.error;
      if (provesPlace(all)) return true;
      observe(metrics.unknown, all.length, { Cluster: context.cluster.name });
      const place = { region: ec2For(context.cluster).region, roleArn: context.cluster.roleArn };
      context.log.error("EC2 knows none of the cluster's instances; deleting no Node", { nodes: all.length, ...place });
      return false;
    })();
    return this.#trusted;
  }

  async #found(node: Node, instance: Instance): Promise<Outcome> {
    const context = this.#context;
    const state = `instance ${instance.InstanceId} is ${stateOf(instance)}`;
    await this.#forgetAbsence(node);
    if (!isReady(node) && stateOf(instance) === "terminated") return deleteNode(context, node, state);

    const passing = !this.#whole && !isReady(node) && IN_TRANSITION.includes(stateOf(instance));
    const settled = passing ? again(TRANSITION_SECONDS) : done;
    if (isEnding(instance)) {
      await update(context, node);
      const isOdd = isUninitialised(node) || (isReady(node) && stateOf(instance) === "terminated");
      if (isOdd) warnOf(context, node, "InstanceTerminated", state, FIXES.ended);
      return settled;
    }

    const [extra] = await Promise.allSettled([this.#extraLabels(node, instance)]);
    const extraLabels = extra.status === "fulfilled" ? extra.value : undefined;
    const { region } = ec2For(context.cluster);
    const plan = await update(context, node, { instance, region, families: this.#settings.ipFamilies, extraLabels });
    if (plan?.problem) return this.#stuck(node, "AddressesUnknown", plan.problem, FIXES.addresses);
    return plan && extra.status === "rejected" ? this.#failed(node, extra.reason) : settled;
  }

  async #missing(node: Node, why: string): Promise<Outcome> {
    const seenId = this.#sightings.get(node.metadata.uid)?.instanceId;
    const wasSeen = seenId !== undefined && seenId === (instanceIdOf(node) ?? seenId);
    if (isReady(node) && !isUninitialised(node)) {
      await this.#forgetAbsence(node);
      // Nothing says that this machine is on EC2, and it needs nothing from us.
      if (!wasSeen && !instanceIdOf(node)) return done;
      return this.#stuck(node, "InstanceNotFound", why, FIXES.elsewhere);
    }
    const since = (await this.#absenceOf(node))?.since ?? (await this.#records.noteAbsent(node));
    const verdict = judgeAbsence(node, since, this.#settings.deleteGracePeriod, this.#askedAt);
    if (verdict.do === "wait") {
      if (isUninitialised(node)) warnOf(this.#context, node, "InstanceNotFound", why, FIXES.elsewhere);
      return again(verdict.seconds);
    }
    if (verdict.do === "leave") return this.#stuck(node, "InstanceNotFound", why, FIXES.elsewhere);
    if (wasSeen && (await this.trustsEc2())) return deleteNode(this.#context, node, why);
    const doubt = wasSeen ? "EC2 knows no other Node's either" : "it was never seen in this account and region";
    return this.#stuck(node, "InstanceNotFound", `${why}; the Node is kept, because ${doubt}`, FIXES.unproven);
  }

  #stuck(node: Node, reason: string, why: string, fix: string): Outcome {
    warnOf(this.#context, node, reason, why, fix);
    return terminal(new Error(why));
  }

  #failed(node: Node, error: unknown): Outcome {
    if (isUninitialised(node) && !(error instanceof Waiting)) {
      warnOf(this.#context, node, "InitializationFailed", messageOf(error), fixFor(error));
    }
    return failed(error);
  }

  async #extraLabels(node: Node, instance: Instance): Promise<Labels> {
    const topology = topologyOf(ec2For(this.#context.cluster));
    const lacks = ({ metadata }: Node, label: string) => metadata.labels?.[label] === undefined;
    const labels: Labels = {};
    if (lacks(node, ZONE_ID)) labels[ZONE_ID] = await topology.zoneId(instance.Placement?.AvailabilityZone);
    if (!lacks(node, networkLayer(1))) return labels;
    this.#layers ??= topology.layers(
      this.sought.flatMap(({ node, finding }) =>
        finding.is === "found" && !isEnding(finding.instance) && lacks(node, networkLayer(1)) ? finding.instance : [],
      ),
      this.#context.signal,
    );
    return { ...labels, ...(await this.#layers)(instance) };
  }

  async #absenceOf({ metadata }: Node): Promise<Absence | undefined> {
    this.#absences ??= this.#records.absences();
    return (await this.#absences).get(metadata.uid);
  }

  async #forgetAbsence(node: Node): Promise<void> {
    const absence = await this.#absenceOf(node);
    if (absence) await this.#records.drop(absence);
  }
}
