// What leaving takes, as steps that can be shown before they are run. Each is safe to repeat.

import pMap from "p-map";
import { prune, RBAC_RESOURCES } from "../infra/cluster/install.ts";
import { footprintsInRoles } from "../infra/cluster/role-footprints.ts";
import { WEBHOOKS } from "../infra/cluster/webhook.ts";
import { controllersOf } from "../infra/controllers/registry.ts";
import { remove } from "../shared/aws/item.ts";
import { stateOf } from "../shared/aws/state.ts";
import { isDefined } from "../shared/collections.ts";
import type { ClusterConfig } from "../shared/config/schema.ts";
import { keysOf } from "../shared/engine/keys.ts";
import { problemsOf } from "../shared/engine/problems.ts";
import { knownAddressesKey } from "../shared/fleet/address.ts";
import { mergeFootprints, parseFootprints, updateFootprints } from "../shared/fleet/footprints.ts";
import { MARKER, type Marker, readMarker } from "../shared/fleet/marker.ts";
import { PINS, type Pin, pinKey } from "../shared/fleet/pin.ts";
import type { KubeClient } from "../shared/kube/client.ts";
import { CONFIG_MAPS, SECRETS } from "../shared/kube/resources.ts";
import type { Step } from "../shared/sdk/cli.ts";
import { inOrder, undoSteps } from "./leftovers.ts";
import { fromEach } from "./plugins.ts";
import type { Target } from "./target.ts";

/** Our rights go first, or the functions would restore what is removed. The marker goes last, so a rerun is ours. */
export async function clusterSteps(
  target: Target,
  kube: KubeClient,
  cluster: ClusterConfig,
  marker: Marker | undefined,
): Promise<Step[]> {
  const revoke = async () => {
    await keepRecord();
    for (const resource of [SECRETS, ...RBAC_RESOURCES]) await prune(kube, resource);
  };
  const recorded = parseFootprints(marker?.controllers) ?? (await footprintsInRoles(kube));
  // The roles go before the finalizers, and a run that is cut short must still know the kinds.
  const keepRecord = () => updateFootprints(kube, (current) => mergeFootprints(recorded, current));
  return [
    { what: "delete our webhook configuration", run: () => prune(kube, WEBHOOKS) },
    { what: "delete our tokens, RBAC and ServiceAccounts", run: revoke },
    ...(await undoSteps(target, kube, cluster, recorded)),
    ...(marker ? [{ what: "delete our marker", run: () => deleteMarker(kube, marker) }] : []),
  ];
}

/** Another deployment may have taken the cluster while the operator was being asked. */
async function deleteMarker(kube: KubeClient, { owner }: Marker): Promise<void> {
  const marker = await readMarker(kube);
  if (marker && marker.owner === owner)
    await kube.delete(CONFIG_MAPS, { ...MARKER, resourceVersion: marker.resourceVersion });
}

/** The name that a renamed cluster has now, once no controller needs what it keeps under the old one. */
export async function successorOf(target: Target, cluster: string): Promise<string | undefined> {
  const pins = await target.table.query<Pin>(PINS);
  const uid = pins.find(({ sk }) => sk === cluster)?.uid;
  const isConfigured = (name: string) => target.config.clusters.some((each) => each.name === name);
  const successor = pins.find((pin) => pin.uid === uid && pin.sk !== cluster && isConfigured(pin.sk))?.sk;
  if (!successor || isConfigured(cluster)) return undefined;
  const verdicts = await fromEach(target, async (plugin, context) => [
    (await plugin.isCarriedOn?.(context, cluster, successor)) ?? true,
  ]);
  return verdicts.every(Boolean) ? successor : undefined;
}

/** Empty if the table knows nothing of the cluster. */
export async function tableSteps(target: Target, cluster: string): Promise<Step[]> {
  const { table, file, description } = target;
  const steps = inOrder(await fromEach(target, (plugin, context) => plugin.release?.(context, cluster)));
  const controllers = new Set([
    ...description.controllers,
    ...controllersOf(file ?? {}).map(({ controller }) => controller.name),
  ]);
  const partitions = [...controllers].flatMap((name) =>
    [problemsOf, keysOf, stateOf].map((partition) => partition(name, cluster)),
  );
  const items = async () => {
    const queried = await pMap(partitions, (pk) => table.query<object>(pk), { concurrency: 8 });
    // The pin goes last, so that a run that is cut short can be repeated.
    return [...queried.flat(), ...(await table.getMany<object>([knownAddressesKey(cluster), pinKey(cluster)]))].filter(
      isDefined,
    );
  };
  const forget = async () => pMap(await items(), (item) => table.tryWrite(remove(item)), { concurrency: 8 });
  return (await items()).length > 0
    ? [...steps, { what: "forget which cluster had this name, and its state", run: forget }]
    : steps;
}
