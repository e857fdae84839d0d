// The hub's word on one Service, stored so that members can act on it while the hub is down or the objects are gone.
import { type Config, digest, randomId } from "../../shared/sdk.ts";
import { holds } from "./changes.ts";
import type { FleetHealth } from "./health.ts";
import { LABELS } from "./marks.ts";
import { membersOf, select } from "./members.ts";
import { pack, unpack } from "./pack.ts";
import { hasErrors, type Report } from "./report.ts";
import { isCrossCluster, type MultiClusterService, type Service, type ServiceRef } from "./resources.ts";
import { type Template, templateOf, type Wanted } from "./service-copy.ts";

/** What members act on. */
interface Orders {
  providers: string[];
  consumers: string[];
  /** Where the Service belongs. Once the MultiClusterService is gone, where its copies may stay. */
  holders: string[];
  /** Absent when the hub has no such Service. */
  hubUid: string | undefined;
  /** Absent without a Service, or without a MultiClusterService. */
  templateDigest: string | undefined;
}

export interface Plan extends ServiceRef, Orders {
  /** Changes with the orders. */
  revision: string;
  template: Uint8Array | undefined;
  /** Every cluster that may hold something. It is listed before the first write and until it reports being clean. */
  involved: string[];
  /** Digests of the Warning Events that have been recorded and still apply. */
  warned: string[];
}

/** Everything that the hub decides from. */
export interface HubState {
  config: Config;
  ref: ServiceRef;
  /** Only one of type CrossCluster. */
  mcs: MultiClusterService | undefined;
  service: Service | undefined;
  plan: Plan | undefined;
  reports: ReadonlyMap<string, Report>;
  health: FleetHealth;
}

export function hubState(state: HubState): HubState {
  const { mcs, service } = state;
  return {
    ...state,
    mcs: mcs && isCrossCluster(mcs) ? mcs : undefined,
    service: service?.metadata.deletionTimestamp ? undefined : service,
  };
}

export function isLive(mcs: MultiClusterService | undefined): mcs is MultiClusterService {
  return mcs !== undefined && !mcs.metadata.deletionTimestamp;
}

/** The UID is as random as any UUID, and as a label it survives a restore. */
export function permanentIdOf({ metadata }: MultiClusterService): string {
  return metadata.labels?.[LABELS.permanentId] || metadata.uid;
}

/** Copying this one would point every member's pods at other clusters' API servers. */
export function isApiService({ namespace, name }: ServiceRef): boolean {
  return namespace === "default" && name === "kubernetes";
}

function joinedClusters({ config, health }: HubState): string[] {
  return config.clusters.map(({ name }) => name).filter((name) => health.get(name)?.state !== "disconnected");
}

export function joinedMembers(state: HubState): string[] {
  const joined = joinedClusters(state);
  return membersOf(state.config).filter((name) => joined.includes(name));
}

/**
 * Undefined once there is nothing left to do or remember. `search` says that copies may be anywhere, as after the
 * table was lost, and then every cluster is asked.
 */
export function nextPlan(state: HubState, search: boolean): Plan | undefined {
  const { ref, mcs, service, plan, reports } = state;
  const [joined, members] = [joinedClusters(state), joinedMembers(state)];
  const live = isLive(mcs) && !isApiService(ref);
  const chosen = live ? select(mcs.spec, members) : undefined;
  const [providers, consumers] = [chosen?.providers.clusters ?? [], chosen?.consumers.clusters ?? []];
  const active = union(providers, consumers);
  const template = live && service ? templateOf(service, permanentIdOf(mcs)) : undefined;
  const orders: Orders = {
    providers,
    consumers,
    holders: live ? active : (plan?.holders ?? members).filter((name) => members.includes(name)),
    hubUid: service?.metadata.uid,
    templateDigest: template && digest(template),
  };
  const revision = plan && holds(plan, orders) ? plan.revision : randomId();
  const isClean = (report: Report | undefined) => report?.revision === revision && !hasErrors(report) && !report.origin;
  const leaving = (plan?.involved ?? []).filter((name) => joined.includes(name) && !isClean(reports.get(name)));
  const involved = union(active, leaving, search ? joined : []);
  if (!isLive(mcs) && involved.length === 0) return undefined;
  const packed = revision === plan?.revision ? plan.template : template && pack(template);
  return { ...ref, ...orders, revision, template: packed, involved, warned: plan?.warned ?? [] };
}

export function isSamePlan(stored: Plan | undefined, next: Plan | undefined): boolean {
  if (!next) return !stored;
  const { revision, involved, warned } = next;
  return holds(stored, { revision, involved, warned });
}

/** The clusters that have not yet tried this revision. */
export function behind(plan: Plan | undefined, reports: HubState["reports"]): string[] {
  return plan?.involved.filter((name) => reports.get(name)?.revision !== plan.revision) ?? [];
}

export function isLeaving(plan: Plan, cluster: string): boolean {
  return !plan.providers.includes(cluster) && !plan.consumers.includes(cluster);
}

export function wantedIn(plan: Plan, cluster: string): Wanted {
  if (!plan.hubUid || !plan.holders.includes(cluster)) return { is: "absent" };
  return plan.template
    ? { is: "copy", template: unpack<Template>(plan.template) }
    : { is: "kept", hubUid: plan.hubUid };
}

/** The providers whose slices belong in that cluster. */
export function providersFor(plan: Plan, cluster: string, health: FleetHealth): string[] {
  if (!plan.consumers.includes(cluster)) return [];
  return plan.providers.filter((provider) => provider !== cluster && !health.get(provider)?.expired);
}

function union(...lists: string[][]): string[] {
  return [...new Set(lists.flat())].sort();
}
