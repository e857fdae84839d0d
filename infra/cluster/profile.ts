// What runs in each cluster and what it needs there, derived from the controllers' declarations.

import { selects } from "../../shared/config/groups.ts";
import type { ClusterConfig, Config } from "../../shared/config/schema.ts";
import type { Profile, Reviewed } from "../../shared/fleet/description.ts";
import { MARKER, SYSTEM_NAMESPACE } from "../../shared/fleet/marker.ts";
import { allow, merged, type RbacRule } from "../../shared/kube/rbac.ts";
import { CONFIG_MAPS, EVENTS, NAMESPACES, pathOf, type Resource } from "../../shared/kube/resources.ts";
import { HEALTH_CONTROLLER, WATCHER } from "../../shared/names.ts";
import { type Enabled, enabledIn, listFor, usesFinalizer } from "../../shared/sdk/definition.ts";
import { namespaceOf, plainKind } from "../../shared/sdk/kinds.ts";
import { finalizerOf } from "../../shared/sdk/marks.ts";
import { reviewedOf, watchedOf } from "../../shared/sdk/sources.ts";
import { type Watch, watchesOf } from "../../shared/sdk/watch.ts";
import { rbacSchema, schedulesSchema, watchesSchema } from "../controllers/check.ts";
import { canaryIn, checked, controllersOf, type Registered } from "../controllers/registry.ts";
import { crdsOf, ownCrd } from "./crds.ts";

export type Running = Registered & {
  enabled: Enabled;
  /** Set where its canary is selected. That cluster gets the canary's CRDs, and the rights of both versions. */
  canary?: Running | undefined;
};

/** Every identity checks that the cluster is the one that its name is pinned to, and is ours. */
const VERIFY: RbacRule[] = [
  { ...allow(NAMESPACES, ["get"]), resourceNames: [SYSTEM_NAMESPACE] },
  { ...allow(CONFIG_MAPS, ["get"]), resourceNames: [MARKER.name], namespace: MARKER.namespace },
];

export function runningIn(cluster: ClusterConfig, config: Config): Running[] {
  return controllersOf(config).flatMap((registered) => {
    const enabled = enabledIn(registered.controller, cluster, config);
    return enabled ? [{ ...registered, enabled, canary: canaryRunning(registered.controller.name, enabled) }] : [];
  });
}

function canaryRunning(name: string, { cluster, config: stable }: Enabled): Running | undefined {
  const canary = canaryIn(stable, name);
  if (!canary || !selects(canary.selector, cluster)) return undefined;
  const { registered, config } = canary;
  const holders: Record<string, unknown>[] = (cluster.joined ? config.groups : config.clusters) ?? [];
  const holder = holders.find((each) => each.name === (cluster.joined?.runs[name] ?? cluster.name));
  const enabled = enabledIn(registered.controller, { ...cluster, [name]: holder?.[name] }, config);
  return enabled && { ...registered, enabled };
}

const withCanary = (running: Running) => [running, ...(running.canary ? [running.canary] : [])];

export function watchesIn(running: Running): Watch[] {
  const watches = () => watchesOf(running.controller, running.enabled);
  return running.builtIn ? watches() : checked(running, "watches", watchesSchema, watches);
}

export function profileOf(cluster: ClusterConfig, config: Config, running = runningIn(cluster, config)): Profile {
  const versions = running.flatMap(withCanary);
  const watches = versions.flatMap((each) => watchedOf(watchesIn(each), cluster));
  const rules = Object.fromEntries(
    running.map((each) => [each.controller.name, merged([...VERIFY, ...withCanary(each).flatMap(rulesOf)])]),
  );
  if (watches.length > 0) {
    rules[WATCHER] = merged([...VERIFY, ...watches.map((watch) => reading(watch, ["list", "watch"]))]);
  }
  return {
    controllers: running.map(({ controller, enabled }) => ({ name: controller.name, dryRun: enabled.settings.dryRun })),
    rules,
    reviewed: widest(versions.flatMap((each) => reviewedOf(watchesIn(each), cluster))),
    crds: running.flatMap(crdsOf).map(({ metadata }) => metadata.name),
    kinds: Object.fromEntries(running.map((each) => [each.controller.name, kindsOf(each)])),
    finalizers: versions.flatMap(({ controller }) =>
      controller.for && usesFinalizer(controller)
        ? { resource: plainKind(controller.for), finalizer: finalizerOf(controller) }
        : [],
    ),
  };
}

/** The API server calls the webhook once for each entry that selects an object. */
function widest(watches: Watch[]): Reviewed[] {
  const kept = watches.filter(
    (narrow, i) => !watches.some((wide, j) => covers(wide, narrow) && (j < i || !covers(narrow, wide))),
  );
  return kept.map(({ resource, namespace, labelSelector }) => ({ resource, namespace, labelSelector }));
}

export function covers(wide: Reviewed, narrow: Reviewed): boolean {
  const within = (field: "namespace" | "labelSelector") => (wide[field] ?? narrow[field]) === narrow[field];
  return pathOf(wide.resource) === pathOf(narrow.resource) && within("namespace") && within("labelSelector");
}

function kindsOf(running: Running): Resource[] {
  return running.controller.for ? [plainKind(running.controller.for)] : resourcesOf(watchesIn(running));
}

function resourcesOf(watches: Watch[]): Resource[] {
  return [...new Map(watches.map(({ resource }) => [`${resource.apiVersion} ${resource.plural}`, resource])).values()];
}

const confined = (rule: RbacRule, namespace: string | undefined): RbacRule =>
  namespace ? { ...rule, namespace } : rule;
const reading = ({ resource, namespace }: Watch, verbs: string[]) => confined(allow(resource, verbs), namespace);

function rulesOf(running: Running): RbacRule[] {
  const { name, for: kind, owns = [], rbac } = running.controller;
  if (name === HEALTH_CONTROLLER) return [];
  const crd = ownCrd(running);
  checked(running, "schedules", schedulesSchema, () => listFor(running.controller.schedules, running.enabled));
  return [
    allow(EVENTS, ["create", "get", "patch"]),
    ...watchesIn(running).map((watch) => reading(watch, ["list"])),
    ...(kind
      ? [confined(allow(kind, usesFinalizer(running.controller) ? ["get", "patch"] : ["get"]), kind.namespace)]
      : []),
    ...(kind && crd?.hasStatus ? [confined(allow(kind, ["update"], "status"), kind.namespace)] : []),
    ...owns.map((child) =>
      confined(allow(child, ["get", "create", "patch", "delete"]), kind && namespaceOf(child, kind)),
    ),
    ...checked(running, "rbac", rbacSchema, () => listFor(rbac, running.enabled)),
  ];
}
