// What to do about one Node's route in one table. All of this is pure.
import { clusterTagsOf } from "../../shared/ec2/access.ts";
import type { Instance } from "../../shared/sdk.ts";
import type { RangeCheck } from "./ranges.ts";
import type { Place, RouteRecord } from "./records.ts";
import { isOurs, type Route } from "./tables.ts";
import { primaryInterface } from "./vpc.ts";

export type Step =
  /** It is as it should be, and recorded. */
  | "keep"
  /** It is as it should be, but the record does not say so. */
  | "adopt"
  | "create"
  | "replace"
  /** It is a blackhole of ours, and the instance cannot take traffic. */
  | "remove"
  /** There is no route of ours to remove, and the instance cannot take traffic. */
  | "wait"
  /** Someone else's route has this destination. */
  | "foreign"
  /** The destination or the instance is not the cluster's, so whatever route there is stays as it is. */
  | "refuse";

export function targetsOf(instance: Instance): string[] {
  const primary = primaryInterface(instance);
  return [instance.InstanceId, ...(primary ? [primary] : [])];
}

export const isRunning = ({ State }: Instance) => State?.Name === "running";

export function leadsTo(instance: Instance, route: Route): boolean {
  return route.targets.some((id) => targetsOf(instance).includes(id));
}

/** Why an instance must get no route from this cluster, if so. One without any cluster's tag may. */
export function objectionTo(instance: Instance, clusterId: string): RangeCheck["objection"] {
  const tags = clusterTagsOf(instance);
  if (tags.length === 0 || tags.includes(clusterId)) return undefined;
  return {
    why: `instance ${instance.InstanceId} is tagged for the cluster ${tags.join(", ")}, not for ${clusterId}`,
    fix: "correct the Node's provider id, the instance's tags, or routes.clusterId",
  };
}

export function decide(uid: string, instance: Instance, route?: Route, record?: RouteRecord): Step {
  const running = isRunning(instance);
  if (!route) return running ? "create" : "wait";
  const leadsThere = leadsTo(instance, route);
  const recorded = record?.uid === uid && isOurs(route, record);
  if (leadsThere && !route.blackhole) return recorded && record.state === "created" ? "keep" : "adopt";
  if (!leadsThere && !isOurs(route, record)) return "foreign";
  if (running) return "replace";
  return recorded && route.blackhole ? "remove" : "wait";
}

export const isRouted = (step: Step) => step === "keep" || step === "adopt";

/** A table's quota counts each family by itself. */
export const quotaOf = ({ tableId, cidr }: Place) => `${tableId} ${cidr.includes(":") ? "IPv6" : "IPv4"}`;
