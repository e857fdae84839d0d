// One pass over a MultiClusterService: from the hub's two objects to each member's Service and slices, and back.

import {
  collect,
  dispatch,
  hasMarks,
  hintsFor,
  isPending,
  isSystem,
  type Member,
  type Pass,
  Refused,
  routed,
  SERVICES,
  type Service,
  type Slice,
  type Source,
  sourcesIn,
  type Task,
  union,
} from "../service-sharing/public.ts";
import { type Standing, standingOf, withHubPorts } from "./consent.ts";
import { isLive, type Plan, permanentIdOf, planFrom, refusalOf, rolesIn } from "./plan.ts";
import {
  ANNOTATIONS,
  CLAIM_KEYS,
  COPY_KEYS,
  claim,
  FINALIZER,
  isClaimed,
  isCrossCluster,
  JOBS,
  LABELS,
  MULTI_CLUSTER_SERVICES,
  type MultiClusterService,
  removing,
  SLICE_MARKS,
  settingsOf,
} from "./resources.ts";
import { copyOf, distributionOf, immutableDifference, type Template } from "./service-copy.ts";
import { conditionsAfter, type Result, warningsAfter } from "./status.ts";

interface Hub {
  mcs: MultiClusterService | undefined;
  service: Service | undefined;
}

interface Observed {
  service: Service | undefined;
  sources: Source[];
  copies: Slice[];
}

export async function reconcile(pass: Pass<Plan>): Promise<void> {
  const { config, record, health } = pass.env;
  const settings = settingsOf(config);
  const reads = new Map<string, Task<Observed>>();
  const observe = (clusters: Iterable<string>) => {
    for (const name of clusters) {
      if (!reads.has(name))
        reads.set(
          name,
          pass.start(name, "collect", (member) => read(member, name === settings.hub)),
        );
    }
    return pass.wait();
  };

  // The members of the last pass are read beside the hub, so that they need not wait for one that is slow.
  const hubRead = pass.start(settings.hub, "service", readHub);
  await observe(pass.involved);
  const hub = hubRead.value;
  const plan = hub
    ? planFrom(hub.mcs, hub.service, record?.facts)
    : health.get(settings.hub)?.removed
      ? {}
      : record?.facts;
  if (!plan) return;
  const refusal = refusalOf(pass.ref, settings);
  const roles = rolesIn(plan, pass.members, refusal !== undefined);
  // A member may depend on a copy in a system namespace, so a setting never removes one.
  const isFrozen = refusal && plan.share && isSystem(pass.ref.namespace);
  const frozen = isFrozen ? union(pass.members.filter((name) => pass.involved.has(name))) : [];
  // A deletion that finds no record may follow the loss of the table, with copies still about.
  if (!record && !isLive(hub?.mcs) && isHeld(hub?.mcs)) for (const name of pass.joined) pass.involved.add(name);

  // The finalizer comes before any write in a member.
  const enrolment = hub && pass.start(settings.hub, "service", (member) => enrol(member, hub.mcs));
  await observe(union(roles.active, [...pass.involved]));
  if (!record && isLive(hub?.mcs) && !enrolment?.value) return;
  const mcs = enrolment?.value ?? hub?.mcs;

  const template = plan.share?.template;
  const observed = new Map([...reads].flatMap(([name, { value }]) => (value ? [[name, value] as const] : [])));
  const standingIn = (name: string): Standing => {
    const service = roles.active.includes(name) ? observed.get(name)?.service : undefined;
    return standingOf(template, service, service && pass.member(name).originOf(service));
  };
  /** Those of the slices that may leave or enter that member. */
  const admitted = (name: string, sources: Source[]) =>
    ({ copy: sources, own: withHubPorts(template, sources), refused: [] })[standingIn(name).is];
  const givenBy = (name: string) => {
    const sources = observed.get(name)?.sources;
    return sources && admitted(name, sources);
  };
  const preferLocal = plan.share?.preferLocal ?? false;
  const providers = new Map(roles.providers.map((name) => [name, givenBy(name)]));
  const everyCopy = [...observed.values()].flatMap(({ copies }) => copies);
  const sourcesFor = collect(pass, SLICE_MARKS, providers, everyCopy, preferLocal);

  const writable = [...observed].filter(([name]) => !frozen.includes(name));
  const writes = writable.map(([name, { service, sources, copies }]) => {
    const standing = standingIn(name);
    const consumes = roles.consumers.includes(name) && standing.is !== "refused";
    const others = consumes ? sourcesFor(copies).filter(({ provider }) => provider !== name) : [];
    const own = standing.is === "own" ? service : undefined;
    const inForce = own ? { spec: own.spec ?? {}, annotations: own.metadata.annotations ?? {} } : template;
    const hints = hintsFor(inForce && distributionOf(inForce));
    const routing = { preferLocal, keepTopology: settings.keepTopology, hints };
    const remote = routed(name, admitted(name, others), sources, routing);
    const holds = roles.holders.includes(name);
    // The hub's namespace is missing only because the user deleted it.
    pass.member(name).mayCreateNamespace = name !== settings.hub;
    // Nothing of ours is fought over in a cluster that is being cleaned.
    if (!roles.active.includes(name)) pass.member(name).holds = [];
    const applied = pass.start(name, "service", async (member) => {
      if (name === settings.hub) return hub?.service;
      if (own) return own;
      if (holds && template && standing.is === "copy") return applyCopy(member, template, service);
      const kept = holds && template ? service : await retireCopy(member, service, holds ? plan.hubUid : undefined);
      if (standing.is === "refused") throw new Refused(standing.cause);
      return kept;
    });
    // A member that refuses the Service must still lose endpoints that are gone.
    pass.start(name, "slices", async (member) => {
      await applied.ended;
      await dispatch(pass, member, SLICE_MARKS, remote, copies);
      if (standing.is === "refused" && roles.consumers.includes(name)) throw new Refused(standing.cause);
    });
    const pooled = consumes || providers.get(name)?.length ? sources : [];
    return { name, standing, applied, remote, sources: pooled };
  });
  if (hub) pass.start(settings.hub, "service", (member) => markService(member, hub.service, refusal ? undefined : mcs));
  await pass.wait();

  const members = writes.map(({ applied, ...rest }) => ({ ...rest, service: applied.value }));
  const result: Result = { roles, refusal, frozen, plan, members, hasSlices: sourcesFor([]).length > 0 };
  const warnings = mcs ? pass.newWarnings(mcs.metadata.uid, warningsAfter(pass, mcs, result)) : [];
  // A copy that was only being kept is owed nothing while its cluster is down, unless the hub's Service has changed.
  const isAsBefore = (name: string) =>
    record && !record.facts.share && record.facts.hubUid === plan.hubUid && !record.owed.includes(name);
  const keeping = roles.holders.filter((name) =>
    observed.has(name)
      ? name !== settings.hub && members.some((each) => each.name === name && each.service)
      : pass.involved.has(name) && plan.hubUid && isAsBefore(name),
  );
  const holders = union(roles.holders, frozen);
  await pass.save({ ...plan, holders }, union(roles.active, keeping, frozen), plan.share !== undefined);
  if (!mcs) return;

  const isFinished = !pass.failures.some(isPending);
  const { conditions, events } = conditionsAfter(pass, mcs, result);
  pass.start(settings.hub, "service", async (member) => {
    // The record now has the warnings as recorded, so they come before any write that could lose a race.
    await member.record(MULTI_CLUSTER_SERVICES, mcs, warnings);
    if (isLive(mcs)) {
      if (conditions.length > 0) await member.setStatus(MULTI_CLUSTER_SERVICES, mcs, { conditions });
      await member.record(MULTI_CLUSTER_SERVICES, mcs, events);
    } else if (isHeld(mcs) && isFinished) {
      // Every cluster has been tried. What one could not delete is in the record, so a dead member blocks no deletion.
      const finalizers = mcs.metadata.finalizers?.filter((name) => name !== FINALIZER);
      await member.mark(MULTI_CLUSTER_SERVICES, mcs, { finalizers });
    }
  });
  await pass.wait();
}

const isHeld = (mcs: MultiClusterService | undefined) => mcs?.metadata.finalizers?.includes(FINALIZER);

async function readHub(hub: Member): Promise<Hub> {
  const [mcs, service] = await Promise.all([hub.get(MULTI_CLUSTER_SERVICES), hub.get(SERVICES)]);
  return {
    mcs: mcs && isCrossCluster(mcs) ? mcs : undefined,
    service: service?.metadata.deletionTimestamp ? undefined : service,
  };
}

/** The hub's own Service is no copy. */
async function read(member: Member, isHub: boolean): Promise<Observed> {
  const [service, slices] = await Promise.all([isHub ? undefined : member.get(SERVICES), member.slices()]);
  const copies = slices.filter(({ metadata }) => SLICE_MARKS.isCopy(metadata));
  return { service, sources: sourcesIn(member.name, slices), copies };
}

async function enrol(hub: Member, mcs: MultiClusterService | undefined): Promise<MultiClusterService | undefined> {
  if (!isLive(mcs) || (isHeld(mcs) && mcs.metadata.labels?.[LABELS.permanentId])) return mcs;
  const finalizers = [...new Set([...(mcs.metadata.finalizers ?? []), FINALIZER])];
  return hub.mark(MULTI_CLUSTER_SERVICES, mcs, { finalizers, labels: { [LABELS.permanentId]: permanentIdOf(mcs) } });
}

async function markService(hub: Member, service: Service | undefined, mcs: MultiClusterService | undefined) {
  const marks = isLive(mcs) ? claim(hub.ref, permanentIdOf(mcs)) : undefined;
  if (service && (marks ? !hasMarks(service.metadata, marks) : isClaimed(service.metadata))) {
    await hub.mark(SERVICES, service, marks ?? removing(CLAIM_KEYS));
  }
}

async function applyCopy(member: Member, template: Template, existing: Service | undefined) {
  const origin = existing && member.originOf(existing);
  if (existing?.metadata.deletionTimestamp) throw new Refused("its Service is being deleted");
  const fixed = existing && immutableDifference(template, existing);
  if (fixed && origin !== "created") throw new Refused(`its own Service differs in ${fixed}, which cannot be changed`);
  if (fixed) await member.delete(SERVICES, existing);

  const kept = fixed ? undefined : existing;
  const copy = await member.put(SERVICES, copyOf(template, member.ref, member.name, kept, origin), kept, template);
  if (copy && (!kept || origin === "created")) member.createdUid = copy.metadata.uid;
  if (kept && !origin && copy !== kept) {
    // The Service's owner may never look at the hub.
    const message = "This Service now follows the hub's Service of the same name, because of a MultiClusterService";
    await member.record(SERVICES, kept, [
      { source: JOBS.service, type: "Warning", reason: "ServiceTakenOver", message },
    ]);
  }
  return copy;
}

/** Gives the copy if it stays, which it does for as long as the very Service that it was copied from. */
async function retireCopy(member: Member, existing: Service | undefined, hubUid: string | undefined) {
  const origin = existing && member.originOf(existing);
  if (!origin || existing.metadata.deletionTimestamp) return undefined;
  if (hubUid && existing.metadata.annotations?.[ANNOTATIONS.hubUid] === hubUid) {
    return isClaimed(existing.metadata) ? member.mark(SERVICES, existing, removing(CLAIM_KEYS)) : existing;
  }
  await (origin === "created"
    ? member.delete(SERVICES, existing)
    : member.mark(SERVICES, existing, removing(COPY_KEYS)));
  member.createdUid = undefined;
  return undefined;
}
