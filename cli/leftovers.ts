// What controllers have left in a cluster, and the steps that undo it. No step calls `finalize`, or releases a claim.

import { footprintsInRoles } from "../infra/cluster/role-footprints.ts";
import { controllersOf } from "../infra/controllers/registry.ts";
import { State } from "../shared/aws/state.ts";
import { own } from "../shared/config/groups.ts";
import type { ClusterConfig } from "../shared/config/schema.ts";
import type { Credential } from "../shared/fleet/credentials.ts";
import {
  type Footprints,
  footprintsOf,
  footprintsOfIdentities,
  mergeFootprints,
  parseFootprints,
} from "../shared/fleet/footprints.ts";
import type { Marker } from "../shared/fleet/marker.ts";
import type { KubeClient } from "../shared/kube/client.ts";
import { HEALTH_CONTROLLER } from "../shared/names.ts";
import { liftFinalizer, type Step } from "../shared/sdk/cli.ts";
import { usesFinalizer } from "../shared/sdk/definition.ts";
import { plainKind } from "../shared/sdk/kinds.ts";
import { finalizerOf } from "../shared/sdk/marks.ts";
import { say } from "../shared/terminal.ts";
import { confirm } from "./confirm.ts";
import { fromEach } from "./plugins.ts";
import type { Target } from "./target.ts";

export const inOrder = (steps: Step[]) => steps.toSorted((a, b) => Number(a.last ?? false) - Number(b.last ?? false));

export const upkeepState = ({ table }: Target, cluster: string) => new State(table, HEALTH_CONTROLLER, cluster);

/** The marker's record. Where it has none, the stored credential names the controllers, and their roles the kinds. */
export async function recordedIn(
  kube: KubeClient,
  marker: Marker | undefined,
  credential: Credential,
): Promise<Footprints> {
  const recorded = parseFootprints(marker?.controllers);
  if (recorded || !marker || marker.dryRun || credential.state !== "connected") return recorded ?? {};
  const inRoles = Object.entries(await footprintsInRoles(kube)).filter(([name]) =>
    credential.identities.includes(name),
  );
  return mergeFootprints(footprintsOfIdentities(credential.identities), Object.fromEntries(inRoles));
}

/** For the named controllers, or else for every one that the cluster, the deployment or the file knows of. */
export async function undoSteps(
  target: Target,
  kube: KubeClient,
  cluster: ClusterConfig,
  recorded: Footprints,
  only?: readonly string[],
): Promise<Step[]> {
  const written = controllersOf(target.file ?? {}).map(({ controller }) => ({
    [controller.name]: { finalizes: controller.for && usesFinalizer(controller) ? [plainKind(controller.for)] : [] },
  }));
  const deployed = target.description.profiles.map((profile) => footprintsOf(profile));
  const all = mergeFootprints(...written, ...deployed, recorded);
  const lift = (name: string) =>
    own(all, name)?.finalizes.map((kind) => liftFinalizer(kube, kind, finalizerOf({ name }))) ?? [];
  const [hooks, lifting] = await Promise.all([
    fromEach(target, ({ controller, disconnect }, context) =>
      (only?.includes(controller) ?? true) ? disconnect?.(context, cluster, kube) : undefined,
    ),
    Promise.all((only ?? Object.keys(all)).flatMap(lift)),
  ]);
  return inOrder([...hooks, ...lifting]);
}

/** Shows the steps, and throws unless the operator agrees. */
export async function agreeOn(cluster: string, steps: Step[], yes: boolean | undefined): Promise<void> {
  const plan = `For cluster ${cluster}, this will:\n${steps.map(({ what }) => `  - ${what}`).join("\n")}`;
  if (yes) say(plan);
  else await confirm(plan);
}
