// What the owner of an EKS cluster installs to let Outboard in. It is the same for every cluster of a group.
import { STAND_IN, selects, standInFor } from "../../shared/config/groups.ts";
import { UsageError } from "../../shared/errors.ts";
import { type Description, joinProfiles, type Offer } from "../../shared/fleet/description.ts";
import { MARKER } from "../../shared/fleet/marker.ts";
import { allow } from "../../shared/kube/rbac.ts";
import { CONFIG_MAPS } from "../../shared/kube/resources.ts";
import { HEALTH_CONTROLLER } from "../../shared/names.ts";
import { some } from "../../shared/text.ts";
import type { Crd } from "./crds.ts";
import type { Installation } from "./manifests.ts";

/** The marker has the cluster's name, so it cannot be among these manifests, and the `clusters` function writes it. */
const WRITE_MARKER = {
  ...allow(CONFIG_MAPS, ["create", "patch", "update"]),
  resourceNames: [MARKER.name],
  namespace: MARKER.namespace,
};

export async function installationFor(
  { config: { groups = [], canaries = [] }, offers = [], profiles }: Description,
  names: string[],
  crdsOf: (profiles: number[]) => Promise<Crd[]>,
): Promise<Installation> {
  const unknown = names.find((name) => !groups.some((group) => group.name === name));
  if (unknown !== undefined) {
    const known = some(groups.map(({ name }) => name)) || "none";
    throw new UsageError(`no group is named ${JSON.stringify(unknown)}; the configuration has ${known}`);
  }
  const standIns = groups.filter(({ name }) => names.includes(name)).map((group) => standInFor(group));
  const isGiven = ({ group, selector = "" }: Offer) =>
    group ? names.includes(group) : standIns.some((standIn) => selects(selector, standIn));
  const mayBeSelected = ({ controller }: Offer) =>
    canaries.some(
      (canary) => canary.controller === controller && standIns.some((each) => selects(canary.selector, each)),
    );
  const positions = offers
    .filter(isGiven)
    .map((offer) => (mayBeSelected(offer) ? offer.canaryProfile : undefined) ?? offer.profile);
  const profile = joinProfiles(positions.flatMap((position) => profiles[position] ?? []));
  if (JSON.stringify(profile.rules).includes(STAND_IN))
    throw new UsageError(
      "a controller's rights depend on the cluster's name, so use outboard connect for each cluster",
    );
  profile.rules[HEALTH_CONTROLLER]?.push(WRITE_MARKER);
  const crds = new Map((await crdsOf(positions)).map((crd) => [crd.metadata.name, crd]));
  return {
    cluster: { name: STAND_IN, eks: STAND_IN, events: "watch" },
    profile,
    crds: [...crds.values()],
    tokenSeconds: undefined,
  };
}
