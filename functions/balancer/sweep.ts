// Finds the Balancers that need a reconcile from a few lists, so that idle ones cost no request of their own.
import type { V1LabelSelector } from "@kubernetes/client-node";
import { schemaOf } from "../../shared/kube/schema.ts";
import {
  type Context,
  chunks,
  formatSelector,
  type KubeObject,
  labelRequirements,
  matches,
  observe,
  parseSelector,
  type Requirement,
  type Resource,
} from "../../shared/sdk.ts";
import { BALANCERS, type Balancer, conditionOf, PODS, type Pod, sum, workloadId, workloadsOf } from "./api.ts";
import { balancerMetrics } from "./metrics.ts";
import { place } from "./placement.ts";
import { movesFor } from "./resize.ts";
import type { Workload } from "./scales.ts";
import { isReported, standingIn, statusOf, unplacedIn, warningsIn } from "./status.ts";
import { findUnowned, podCounts, type Reader, survey } from "./survey.ts";
import { APPS } from "./watches.ts";

/** Keeps a list's URL short. */
const VALUES_PER_LIST = 100;

type Scales = Map<string, Omit<Workload, "target">>;
type Sized = KubeObject<{ spec?: { replicas?: number; selector?: V1LabelSelector } }>;

export async function sweep(context: Context): Promise<void> {
  const balancers = (await context.kube.list(BALANCERS)).filter(({ metadata }) => !metadata.deletionTimestamp);
  measure(context, balancers);
  const scales = await listScales(context, balancers);
  const selectors = new Map(balancers.map((balancer) => [balancer, selectorsOf(balancer, scales)]));
  const pods = await listPods(
    context,
    [...selectors].filter(([, own]) => own.length > 0),
  );

  const due: Balancer[] = [];
  for (const [balancer, own] of selectors) {
    const { namespace } = balancer.metadata;
    const reader: Reader = {
      workload: async (target) =>
        ({ target, ...scales.get(`${namespace} ${workloadId(target.scaleTargetRef)}`) }) as Workload,
      async pods(labelSelector, visit) {
        const selector = parseSelector(labelSelector);
        for (const pod of pods.get(namespace)?.values() ?? []) if (matches(selector, pod.metadata.labels)) visit(pod);
      },
    };
    if (own.length === 0 || !(await isIdle(context, reader, balancer).catch(() => false))) due.push(balancer);
    else
      for (const warning of warningsIn(balancer.status?.conditions ?? []))
        context.warn(BALANCERS, balancer.metadata, warning);
  }
  await context.enqueue(due.map(({ metadata: { namespace, name } }) => ({ kind: BALANCERS.kind, namespace, name })));
}

async function isIdle(context: Context, reader: Reader, balancer: Balancer): Promise<boolean> {
  const targets = await survey(reader, balancer);
  const placement = place(balancer.spec, podCounts(targets));
  const status = statusOf(balancer, { targets, placement, unowned: await findUnowned(reader, balancer, targets) });
  const isWaiting = balancer.spec.replicas === undefined || status.fields.nextStartupDeadline !== undefined;
  if (isWaiting || movesFor(targets, placement.replicas).length > 0) return false;
  return isReported(balancer, status) || isReported(balancer, status, await schemaOf(context, BALANCERS));
}

/** What `/scale` would say of each target whose kind is known to keep that in the usual place. */
async function listScales({ kube }: Context, balancers: Balancer[]): Promise<Scales> {
  const wanted = new Set(
    balancers.flatMap((each) => workloadsOf(each).map((id) => `${each.metadata.namespace} ${id}`)),
  );
  const scales: Scales = new Map();
  const add = (resource: Resource, { metadata, spec }: Sized, selector: () => string | undefined) => {
    const id = `${metadata.namespace} ${workloadId({ ...resource, name: metadata.name })}`;
    if (!wanted.has(id)) return;
    const { name, uid, resourceVersion } = metadata;
    const scale = {
      metadata: { name, uid, resourceVersion },
      spec: { replicas: spec?.replicas },
      status: { replicas: 0, selector: selector() },
    };
    scales.set(id, { resource, scale });
  };
  for (const balancer of balancers) add(BALANCERS, balancer, () => balancer.status?.selector);
  const kinds = new Set(balancers.flatMap(({ spec }) => spec.targets.map(({ scaleTargetRef }) => scaleTargetRef.kind)));
  for (const resource of APPS.filter(({ kind }) => kinds.has(kind))) {
    await kube.scan(resource, { namespace: onlyNamespace(balancers) }, (object: Sized) =>
      add(resource, object, () => formatSelector(labelRequirements(object.spec?.selector ?? {}))),
    );
  }
  return scales;
}

/** Its own selector and its targets'. Empty unless each is known, and names values that a list can ask for. */
function selectorsOf(balancer: Balancer, scales: Scales): Requirement[][] {
  try {
    const ofTargets = workloadsOf(balancer).map((id) =>
      parseSelector(scales.get(`${balancer.metadata.namespace} ${id}`)?.scale.status?.selector ?? ""),
    );
    const narrow = [labelRequirements(balancer.spec.selector), ...ofTargets].map((each) =>
      each.filter(({ operator }) => operator === "In" || operator === "Equals"),
    );
    return narrow.every((each) => each.length > 0) ? narrow : [];
  } catch {
    return [];
  }
}

/** By namespace and name, at least the pods that these selectors match. Selectors that share a label share a list. */
async function listPods({ kube }: Context, selecting: [Balancer, Requirement[][]][]) {
  const selectors = selecting.flatMap(([, own]) => own);
  const byKey = Map.groupBy(selectors.flat(), ({ key }) => key);
  const variety = new Map([...byKey].map(([key, alike]) => [key, new Set(alike.flatMap(({ values }) => values)).size]));
  // The label with the most values tells workloads apart best.
  const chosen = selectors.map((each) =>
    each.reduce((a, b) => ((variety.get(b.key) ?? 0) > (variety.get(a.key) ?? 0) ? b : a)),
  );
  const pods = new Map(selecting.map(([{ metadata }]) => [metadata.namespace, new Map<string, Pod>()]));
  const namespace = onlyNamespace(selecting.map(([balancer]) => balancer));
  for (const [key, alike] of Map.groupBy(chosen, ({ key }) => key)) {
    for (const values of chunks([...new Set(alike.flatMap((each) => each.values))], VALUES_PER_LIST)) {
      await kube.scan(
        PODS,
        { namespace, labelSelector: formatSelector([{ key, operator: "In", values }]) },
        ({ metadata, status }) => {
          const { phase, conditions, startTime } = status ?? {};
          const pod = {
            metadata: { ...metadata, managedFields: undefined, annotations: undefined },
            status: { phase, conditions, startTime },
          };
          pods.get(metadata.namespace)?.set(metadata.name, pod);
        },
      );
    }
  }
  return pods;
}

function onlyNamespace(balancers: Balancer[]): string | undefined {
  const namespaces = new Set(balancers.map(({ metadata }) => metadata.namespace));
  return namespaces.size === 1 ? [...namespaces][0] : undefined;
}

/** Zero is left out: a healthy cluster emits nothing, and the alarms take no data as good news. */
function measure({ cluster }: Context, balancers: Balancer[]): void {
  const statuses = balancers.map(({ status }) => status);
  const gauges = [
    [balancerMetrics.failing, statuses.filter((status) => conditionOf(status, "Balancing")?.status === "False").length],
    [balancerMetrics.unplaced, sum(statuses.map(unplacedIn))],
    [balancerMetrics.standingIn, sum(statuses.map(standingIn))],
  ] as const;
  for (const [metric, value] of gauges) if (value > 0) observe(metric, value, { Cluster: cluster.name });
}
