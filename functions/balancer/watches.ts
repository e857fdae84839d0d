// Which changes in a cluster are worth a reconcile, and of which Balancers. A Balancer's own need no watch here.
import {
  type Key,
  labelRequirements,
  matches,
  type Requirement,
  type Resource,
  resource,
  type Seen,
  selectedBy,
  type Watch,
  watch,
} from "../../shared/sdk.ts";
import { asWorkload, BALANCERS, type Balancer, PODS, workloadId, workloadsOf } from "./api.ts";
import { deadlineOf, type FallbackRule, fallbackRuleOf, stateOf } from "./pods.ts";
import { contends } from "./rivals.ts";
import type { Settings } from "./settings.ts";

export const APPS = [
  resource("apps/v1", "Deployment", "deployments"),
  resource("apps/v1", "StatefulSet", "statefulsets"),
  resource("apps/v1", "ReplicaSet", "replicasets"),
];

interface BalancerView {
  generation: number | undefined;
  /** Undefined if it is invalid. */
  selector: Requirement[] | undefined;
  rule: FallbackRule;
  workloads: string[];
  kinds: string[];
  /** These two come from its status, and matter only to other Balancers. */
  published: string | undefined;
  contends: boolean;
}

const balancers: Watch<unknown, BalancerView> = watch({
  resource: BALANCERS,
  view: (balancer): BalancerView => ({
    generation: balancer.metadata.generation,
    selector: validSelector(balancer),
    rule: fallbackRuleOf(balancer),
    workloads: workloadsOf(balancer),
    kinds: balancer.spec.targets.map(({ scaleTargetRef }) => scaleTargetRef.kind),
    published: balancer.status?.selector,
    contends: contends(balancer),
  }),
  keys({ namespace, name, before, after }, seen) {
    // Others care if they scale this Balancer, are scaled by it, or want one of its targets.
    const related = new Set([asWorkload(name), ...(before?.workloads ?? []), ...(after?.workloads ?? [])]);
    const rewired = String(before?.workloads) !== String(after?.workloads);
    return keysWhere(seen, namespace, ({ workloads }, other) => {
      return other !== name && (workloads.some((id) => related.has(id)) || (rewired && related.has(asWorkload(other))));
    });
  },
});

const pods = watch({
  resource: PODS,
  only: selectedBy(balancers, ({ selector }) => selector, 3),
  view(pod) {
    const state = stateOf(pod);
    return state && { ...state, labels: pod.metadata.labels };
  },
  keys: ({ namespace, before, after }, seen) =>
    keysWhere(seen, namespace, ({ selector, rule }) => {
      const [was, is] = [before, after].map((pod) =>
        pod && selector && matches(selector, pod.labels) ? pod : undefined,
      );
      if (!was || !is) return was !== is;
      // New labels can move a pod from one target to another.
      return deadlineOf(was, rule) !== deadlineOf(is, rule) || JSON.stringify(was.labels) !== JSON.stringify(is.labels);
    }),
});

function targets(kind: Resource): Watch {
  return watch({
    resource: kind as Resource<{ spec?: { replicas?: number } }>,
    only: selectedBy(balancers, ({ kinds }) => (kinds.includes(kind.kind) ? [] : undefined)),
    metadataOnly: !APPS.includes(kind),
    // A custom resource may keep its count anywhere, so there any change of its spec counts.
    view: ({ metadata, spec }) => ({ size: APPS.includes(kind) ? spec?.replicas : metadata.generation }),
    keys({ namespace, name }, seen) {
      const id = workloadId({ ...kind, name });
      return keysWhere(seen, namespace, ({ workloads }) => workloads.includes(id));
    },
  });
}

/** The kinds of target whose changes the watcher reports. */
export function watchedKinds({ targetKinds }: Settings): Resource[] {
  const kinds: Resource[] = [BALANCERS, ...APPS, ...targetKinds];
  const id = (kind: Resource) => workloadId({ ...kind, name: "" });
  return kinds.filter((kind, i) => kinds.findIndex((other) => id(other) === id(kind)) === i);
}

export function watchesOf(settings: Settings): Watch[] {
  return [pods, ...watchedKinds(settings).map((kind) => (kind === BALANCERS ? balancers : targets(kind)))];
}

function keysWhere(seen: Seen, namespace: string | undefined, cares: (view: BalancerView, name: string) => boolean) {
  const keys: Key[] = [];
  for (const [name, view] of seen(balancers, namespace)) {
    if (cares(view, name)) keys.push({ kind: BALANCERS.kind, namespace, name });
  }
  return keys;
}

function validSelector({ spec }: Balancer): Requirement[] | undefined {
  try {
    return labelRequirements(spec.selector);
  } catch {
    return undefined;
  }
}
