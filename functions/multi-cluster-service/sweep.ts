// Each sweep reads everything in a few lists, makes the decisions that the jobs would, and enqueues what differs.
import {
  type Context,
  type FleetContext,
  getOrCreate,
  KubeError,
  observe,
  type RoutedKey,
  type UnknownFormat,
} from "../../shared/sdk.ts";
import { decideService } from "./apply-service.ts";
import { holds } from "./changes.ts";
import { decideCollect } from "./collect.ts";
import type { CollectedItem } from "./collected.ts";
import { decideDispatch } from "./dispatch.ts";
import { isDown } from "./health.ts";
import { hasWork, hubSteps } from "./hub-steps.ts";
import { keyFor } from "./keys.ts";
import { isClaimed, isOurSlice, LABELS, originOf } from "./marks.ts";
import { settingsOf } from "./members.ts";
import { metrics } from "./metrics.ts";
import { behind, hubState, isLive } from "./plan.ts";
import { probe } from "./probe.ts";
import { hasErrors } from "./report.ts";
import {
  idOf,
  isCrossCluster,
  MULTI_CLUSTER_SERVICES,
  refOf,
  SERVICES,
  type Service,
  SLICES,
  type Slice,
} from "./resources.ts";
import { inConflict, type Scene, sceneOf } from "./scene.ts";
import { byCluster, clusterOfItem, readHealth, Store, serviceOfItem } from "./store.ts";

export async function sweep(context: Context): Promise<void> {
  const health = await probe(context);
  if (health.probe === "disconnected") return;
  // Nothing waits for a cluster that is known to be down: the probe that finds it back asks for a sweep.
  if (isDown(health)) return;
  const isHub = context.cluster.name === settingsOf(context.config).hub;
  const results = await Promise.allSettled([isHub && sweepHub(context), sweepMember(context)]);
  for (const result of results) if (result.status === "rejected") throw result.reason;
}

/** The Service that such an item belongs to fails alone, when its own key is reconciled. */
export function skipUnknown({ log }: FleetContext) {
  return (error: UnknownFormat) => log.error("skipped a table item", { error: error.message });
}

async function readStore(context: Context) {
  const store = new Store(context);
  const skip = skipUnknown(context);
  const [plans, reports, health] = await Promise.all([
    store.allPlans(skip),
    store.allReports(skip),
    readHealth(context.table),
  ]);
  const reportsById = Map.groupBy(reports, serviceOfItem);
  const reportsOf = (id: string) => byCluster(reportsById.get(id) ?? []);
  return { store, plans: new Map(plans.map((plan) => [idOf(plan), plan])), reportsOf, health };
}

async function servicesWhere({ kube }: Context, matters: (id: string, service: Service) => unknown) {
  const services = new Map<string, Service>();
  await kube.scan(SERVICES, {}, (service) => {
    if (matters(idOf(service.metadata), service)) services.set(idOf(service.metadata), service);
  });
  return services;
}

async function sweepHub(context: Context): Promise<void> {
  const { plans, reportsOf, health } = await readStore(context);
  const listed = (await context.kube.list(MULTI_CLUSTER_SERVICES)).filter(isCrossCluster);
  const objects = new Map(listed.map((mcs) => [idOf(mcs.metadata), mcs]));
  const services = await servicesWhere(
    context,
    (id, { metadata }) => objects.has(id) || plans.has(id) || isClaimed(metadata),
  );

  const stale = [...new Set([...objects.keys(), ...plans.keys(), ...services.keys()])].filter((id) => {
    const [mcs, service, plan, reports] = [objects.get(id), services.get(id), plans.get(id), reportsOf(id)];
    const state = hubState({ config: context.config, ref: refOf(id), mcs, service, plan, reports, health });
    return hasWork(hubSteps(state)) || behind(plan, reports).length > 0;
  });
  await context.enqueue(stale.map((id) => keyFor("plan", refOf(id), context.cluster.name)));

  if (listed.length === 0) return;
  const failing = listed.filter(
    (mcs) => isLive(mcs) && mcs.status?.conditions?.some(({ status }) => status === "False"),
  );
  observe(metrics.services, listed.length);
  if (failing.length > 0) observe(metrics.failing, failing.length);
}

async function sweepMember(context: Context): Promise<void> {
  const cluster = context.cluster.name;
  const { store, plans, reportsOf, health } = await readStore(context);
  const involved = [...plans].filter(([, plan]) => plan.involved.includes(cluster)).map(([id]) => id);
  const keysFor = (ids: string[]): RoutedKey[] => ids.map((id) => keyFor("member", refOf(id), cluster));
  const { services, slices } = await listMember(context, new Set(involved)).catch(async (error: unknown) => {
    // Each Service then finds out for itself, and its conditions name the cluster.
    if (error instanceof KubeError) await context.enqueue(keysFor(involved));
    throw error;
  });
  const collected = Map.groupBy(
    involved.length > 0 ? await store.allCollected(skipUnknown(context)) : [],
    serviceOfItem,
  );

  const stale = [...new Set([...involved, ...services.keys(), ...slices.keys()])].filter((id) => {
    const plan = plans.get(id);
    if (!plan?.involved.includes(cluster)) return true;
    const scene = sceneOf(context, plan, reportsOf(id).get(cluster), health);
    return !isSettled(store, scene, services.get(id), slices.get(id) ?? [], collected.get(id) ?? []);
  });
  await context.enqueue(keysFor(stale));
}

/** The objects of the Services that involve this cluster, and any other copies of ours. */
async function listMember(context: Context, involved: ReadonlySet<string>) {
  const isHub = context.cluster.name === settingsOf(context.config).hub;
  const services = isHub
    ? new Map<string, Service>()
    : await servicesWhere(context, (id, { metadata }) => involved.has(id) || originOf(metadata, context.cluster.name));
  const slices = new Map<string, Slice[]>();
  await context.kube.scan(SLICES, { labelSelector: LABELS.serviceName }, (slice) => {
    const { namespace, labels } = slice.metadata;
    const name = labels?.[LABELS.serviceName];
    const id = name && idOf({ namespace, name });
    if (id && (involved.has(id) || isOurSlice(slice.metadata))) getOrCreate(slices, id, () => []).push(slice);
  });
  return { services, slices };
}

function isSettled(store: Store, scene: Scene, service: Service | undefined, slices: Slice[], items: CollectedItem[]) {
  const { plan, report, cluster } = scene;
  if (report?.revision !== plan.revision || hasErrors(report) || inConflict(scene, service)) return false;
  const applied = decideService(scene, service);
  const dispatched = decideDispatch(scene, items, slices, false);
  const own = items.filter((item) => clusterOfItem(item) === cluster);
  const collected = plan.providers.includes(cluster)
    ? decideCollect(scene, store.headKey(plan, cluster), own, slices)
    : undefined;
  return (
    applied.step.do === "nothing" &&
    dispatched.writes.length + dispatched.deletes.length === 0 &&
    (collected?.transactions ?? own).length === 0 &&
    holds(report, { ...applied.facts, ...dispatched.facts, ...collected?.facts })
  );
}
