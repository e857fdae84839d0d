// Findings about controllers that no longer run in a cluster.

import { inCluster } from "../../infra/cluster/kubeconfig.ts";
import { selects } from "../../shared/config/groups.ts";
import type { ClusterConfig } from "../../shared/config/schema.ts";
import { readTrial } from "../../shared/engine/trial.ts";
import type { Credential } from "../../shared/fleet/credentials.ts";
import { footprintsOfIdentities, parseFootprints, stoppedIn } from "../../shared/fleet/footprints.ts";
import { readClusterUid, readMarker } from "../../shared/fleet/marker.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import type { Finding } from "../../shared/sdk/cli.ts";
import { CANARY_LABEL, CONTROLLER_LABEL } from "../../shared/sdk/marks.ts";
import { some } from "../../shared/text.ts";
import { recordedIn, undoSteps, upkeepState } from "../leftovers.ts";
import { controllersIn } from "../queues.ts";
import { knownAccessTo, type Target } from "../target.ts";

/** `record` is the marker's. With the operator's own access, each finding also counts what is left. */
export async function* checkLeftovers(
  target: Target,
  cluster: ClusterConfig,
  credential: Credential & { state: "connected" },
  record: string | undefined,
): AsyncGenerator<Finding> {
  const { name } = cluster;
  // A frozen member is a finding already.
  if (cluster.joined) return;
  const footprints = parseFootprints(record) ?? footprintsOfIdentities(credential.identities);
  const access = knownAccessTo(target, name);
  const stepsFor = async (controller: string) =>
    access &&
    inCluster(access, async (kube) => {
      if ((await readClusterUid(kube)) !== credential.uid) return undefined;
      return undoSteps(target, kube, cluster, await recordedIn(kube, await readMarker(kube), credential), [controller]);
    });
  for (const controller of await stoppedIn(footprints, controllersIn(target, name), upkeepState(target, name))) {
    // A kubeconfig that does not work is a finding of its own.
    const steps = await stepsFor(controller).catch(() => undefined);
    const left = steps?.flatMap(({ what, isEmpty }) => (isEmpty ? [] : what)).join("; ");
    const flags = `--cluster ${name}${credential.anchor ? " --skip-install" : ""} --prune`;
    yield {
      check: "leftovers",
      problem: `${controller} no longer runs there, and what it made is still in place`,
      fix: `switch it on again, or run outboard connect ${flags}${left ? `, which will: ${left}` : ""}`,
    };
  }
}

/** The stable version reports a stopped canary's children itself, except those of kinds that it does not know. */
export async function checkCanaryChildren(
  { config, table }: Target,
  cluster: ClusterConfig,
  kube: KubeClient,
): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const canary of config.canaries ?? []) {
    if (selects(canary.selector, cluster) && !(await readTrial(table, canary)).stopped) continue;
    const labelSelector = `${CONTROLLER_LABEL}=${canary.controller},${CANARY_LABEL}`;
    for (const kind of canary.newKinds) {
      const objects = await kube.listIfServed(kind, { labelSelector, metadataOnly: true });
      const names = objects.map(({ metadata: { namespace, name } }) => [namespace, name].filter(Boolean).join("/"));
      const problem = `only the canary of ${canary.controller} wants the ${kind.kind} ${some(names)}, so that is neither updated nor pruned`;
      if (names.length > 0) findings.push({ check: "canary", problem, fix: "delete it, or run the canary again" });
    }
  }
  return findings;
}
