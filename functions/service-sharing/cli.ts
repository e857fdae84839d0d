// The steps of `disconnect` that both APIs have.

import { stepForEach } from "../../shared/sdk/cli.ts";
import type { CliContext, KubeClient, KubeObject, Resource, Step } from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { SLICES } from "./api.ts";
import type { Health } from "./health.ts";
import { isSealed, type SliceMarks } from "./slices.ts";
import { healthKey } from "./store.ts";

/** Stores the proof that the cluster was taken out on purpose. Without it the functions withdraw nothing. */
export function removalStep({ table }: CliContext, partition: string, cluster: string, what: string): Step {
  const since = clock.now();
  const health: Health = { state: "disconnected", probe: "disconnected", since, expired: false, removed: true };
  return { what, inTable: true, run: () => table.update<Health>(healthKey(partition, cluster), () => health) };
}

export function deleteEach(
  kube: KubeClient,
  what: string,
  resource: Resource,
  isOurs: (object: KubeObject) => boolean,
) {
  const drop = ({ metadata }: KubeObject) => kube.delete(resource, { ...metadata, resourceVersion: undefined });
  return stepForEach(kube, what, resource, isOurs, drop);
}

export function deleteCopies(kube: KubeClient, marks: SliceMarks, what: string): Promise<Step> {
  return deleteEach(kube, what, SLICES, ({ metadata }) => isSealed(metadata) && marks.isCopy(metadata));
}
