// What the `clusters` function does at each sweep.

import { isDeepStrictEqual } from "node:util";
import { InvokeCommand, LambdaClient } from "@aws-sdk/client-lambda";
import { listedIn } from "../config/groups.ts";
import { messageOf } from "../errors.ts";
import { admit, check, retagged, runsOf } from "../fleet/admission.ts";
import { ClusterUnavailable } from "../fleet/connection.ts";
import type { Deployment } from "../fleet/deployment.ts";
import { type Description, deployedDescription } from "../fleet/description.ts";
import { moveIntoRoster } from "../fleet/legacy.ts";
import { asStored, MemberStore } from "../fleet/member-store.ts";
import { type Member, type Obstacle, resolveMember } from "../fleet/members.ts";
import { PINS, type Pin, pinKey } from "../fleet/pin.ts";
import type { ProbeRequest, ProbeResult } from "../fleet/probe.ts";
import { type Entry, membersIn, readEntries, updateEntry } from "../fleet/roster.ts";
import { withTenures } from "../fleet/tenure.ts";
import type { Context, FleetContext } from "../sdk/context.ts";
import { count, observe } from "../telemetry/metrics.ts";
import { metrics } from "./controller.ts";
import { labelsOf, placesToSearch } from "./discovery.ts";
import { describeEks, isTagged } from "./eks.ts";
import { enterEks, refreshAddress } from "./eks-access.ts";
import { recordAdmitted, reportStopped } from "./leftovers.ts";

export class Upkeep {
  readonly deployment: Deployment;
  readonly members: MemberStore;
  readonly description: Description = deployedDescription();

  constructor(deployment: Deployment) {
    this.deployment = deployment;
    this.members = new MemberStore(deployment.config.name, deployment.table);
  }

  async sweep(context: Context): Promise<void> {
    const { cluster, connection, log } = context;
    // A member that cannot be reviewed still has its health reported.
    const reviewed = await this.#review(context).then(
      () => undefined,
      (error: unknown) => ({ error }),
    );
    try {
      await reportStopped(this, context, (await connection.verify(0)).marker);
    } catch (error) {
      if (!(error instanceof ClusterUnavailable)) throw error;
      if (error.state === "disconnected") log.info("not connected yet");
      else {
        count(metrics[error.state], 1, { Cluster: cluster.name });
        log.warn("the cluster cannot be used", { state: error.state, error: error.reason });
      }
    }
    if (reviewed) throw reviewed.error;
  }

  async sweepFleet(fleet: FleetContext): Promise<void> {
    const [{ table }, { description }] = [this.deployment, this];
    await moveIntoRoster(table);
    if (fleet.config.groups?.length) await this.members.restore(description);
    await this.#tendRoster();
    await fleet.enqueue(placesToSearch(description));
  }

  /** A controller that is off has no function to notice that, so it is noticed here. */
  async #tendRoster(): Promise<void> {
    const [{ table }, { description }] = [this.deployment, this];
    const [entries, pins] = await Promise.all([readEntries(table), table.query<Pin>(PINS)]);
    const known = new Set([...listedIn(description.config).map(({ name }) => name), ...pins.map(({ sk }) => sk)]);
    for (const name of new Set([...known, ...entries.keys()])) {
      const tended = (entry: Entry) => {
        const next = withTenures(description, name, entry, entry.member);
        return isDeepStrictEqual(next.tenures, entry.tenures ?? {}) ? undefined : next;
      };
      const entry: Entry = entries.get(name) ?? {};
      if (!known.has(name) && !entry.member)
        await updateEntry(table, name, async ({ member }) =>
          member || (await table.get(pinKey(name))) ? undefined : null,
        );
      else if (tended(entry)) await updateEntry(table, name, tended);
    }

    const members = membersIn(entries);
    for (const { name } of listedIn(description.config)) members.delete(name);
    if (members.size === 0) return;
    observe(metrics.joined, members.size);
    observe(metrics.waiting, [...members.values()].filter((each) => each.waiting ?? each.discovered?.isMissing).length);
    for (const [name, member] of members) {
      const { joined } = resolveMember(description.config, name, member, description.region);
      if (joined?.frozen) observe(metrics.frozen, 1, { Cluster: name });
    }
  }

  /** Takes up what EKS says of the cluster, and admits a member to the controllers that have become ready there. */
  async #review(context: Context): Promise<void> {
    const [{ cluster, log }, { description }] = [context, this];
    const { name } = cluster;
    const stored = cluster.joined && (await this.members.get(name));
    const credential = cluster.eks ? await this.deployment.credentials.read(name) : undefined;
    const asksEks = stored?.discovered || (credential?.state === "connected" && credential.eks);
    // A failure says nothing of the cluster, so the member stays as it is.
    const found = asksEks
      ? await describeEks(context, cluster).catch((error: unknown) => {
          count(metrics.eksFailures, 1);
          log.warn("could not ask EKS about the cluster", { error: messageOf(error) });
        })
      : undefined;
    if (found && credential?.state === "connected")
      await refreshAddress(this, context, credential, found, Boolean(stored?.discovered));
    if (!stored || (stored.discovered && found === undefined)) return;

    const withTags = (member: Member): { member: Member; refusal?: Obstacle } => {
      if (!member.discovered) return { member };
      if (found && isTagged(description, found)) return retagged(description, member, labelsOf(found));
      return { member: { ...member, discovered: { ...member.discovered, isMissing: true } } };
    };
    const { member } = withTags(stored);
    const isOutside = member.discovered && credential?.state !== "connected";
    if (isOutside && member.discovered?.isMissing) return this.#store(context, stored, (each) => withTags(each).member);
    const shutOut = isOutside && found ? await enterEks(this, context, member, found) : undefined;
    const probeAs = (identity: string, request: ProbeRequest) => this.#probe(context, identity, request);
    const verdicts = shutOut ? new Map() : await check(description, name, member, probeAs);
    const passed = [...verdicts].flatMap(([offer, obstacle]) => (obstacle ? [] : offer));
    if (member.discovered && passed.length > 0) await recordAdmitted(this, context, runsOf(passed));
    await this.#store(context, stored, (current) => {
      const { member, refusal } = withTags(current);
      const admitted = admit(description, name, member, verdicts);
      return { ...admitted, waiting: refusal ?? shutOut ?? admitted.waiting };
    });
  }

  async #store({ cluster, log }: Context, stored: Member, change: (member: Member) => Member): Promise<void> {
    if (isDeepStrictEqual(asStored(change(stored)), stored)) return;
    const member = await this.members.update(this.description, cluster.name, (current) => current && change(current));
    log.info("the member has changed", {
      runs: member?.runs,
      frozen: member?.frozen,
      waiting: member?.waiting?.problem,
    });
  }

  async #probe({ aws }: Context, identity: string, request: ProbeRequest): Promise<ProbeResult> {
    const FunctionName = this.deployment.names.function(identity);
    const command = new InvokeCommand({ FunctionName, Payload: JSON.stringify(request) });
    const { Payload, FunctionError } = await aws(LambdaClient).send(command);
    if (FunctionError) return { state: "unreachable", reason: `the function ${FunctionName} failed` };
    return JSON.parse(new TextDecoder().decode(Payload));
  }
}
