// The three conditions of a ServiceExport. All of this is pure.

import { withCondition } from "../../shared/kube/conditions.ts";
import type { Condition, NewCondition } from "../../shared/sdk.ts";
import { some } from "../../shared/text.ts";
import type { Service } from "../service-sharing/public.ts";
import type { Merged } from "./merge.ts";
import { derivedFrom, type ServiceExport } from "./resources.ts";

type ConditionState = Omit<NewCondition, "type">;

export const verdict = (isTrue: boolean, reason: string, message: string): ConditionState => ({
  status: isTrue ? "True" : "False",
  reason,
  message,
});

export function validity(service: Service | undefined, cluster: string): ConditionState {
  if (!service || service.metadata.deletionTimestamp) {
    return verdict(false, "NoService", "This cluster has no Service of that name in the namespace");
  }
  if (service.spec?.type === "ExternalName" || derivedFrom(service, cluster)) {
    const what = service.spec?.type === "ExternalName" ? "of type ExternalName" : "that was derived from an import";
    return verdict(false, "InvalidServiceType", `A Service ${what} cannot be exported`);
  }
  return verdict(true, "Valid", "The Service can be exported");
}

/** How far the imports have come. `causes` name the members that are not in order. */
export function readiness(
  causes: readonly string[],
  isRefused: boolean,
  isSettled: boolean,
): ConditionState | undefined {
  if (causes.length > 0) return verdict(false, isRefused ? "Failed" : "Pending", causes.join("; "));
  return isSettled ? verdict(true, "Exported", "Every member that has the namespace has the import") : undefined;
}

function conflict(merged: Merged | undefined): ConditionState {
  if (!merged?.conflicts.length) return verdict(false, "NoConflicts", "No other export of this Service differs");
  const { conflicts, exports } = merged;
  const cases = conflicts.map(({ reason, clusters }) => `${reason} in ${some(clusters)}`).join("; ");
  const message = `The oldest export, in ${exports[0]?.cluster}, wins where others differ: ${cases}`;
  return verdict(true, conflicts.map(({ reason }) => reason).join(","), message);
}

/** Without `ready` it is not known yet, and stays as it was. `merged` is what the export is part of. */
export function conditionsOf(
  { metadata, status }: ServiceExport,
  valid: ConditionState,
  ready: ConditionState | undefined,
  merged: Merged | undefined,
): Condition[] {
  const hasReady = status?.conditions?.some(({ type }) => type === "Ready");
  const verdicts = {
    Valid: valid,
    Ready: ready ?? (hasReady ? undefined : verdict(false, "Pending", "Some member has not answered yet")),
    Conflict: conflict(merged),
  };
  return Object.entries(verdicts).reduce(
    (conditions, [type, each]) =>
      each ? withCondition(conditions, { type, ...each }, metadata.generation) : conditions,
    status?.conditions ?? [],
  );
}
