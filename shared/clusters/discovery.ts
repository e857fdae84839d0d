// Finds tagged EKS clusters that the fleet does not have. EKS sends no event when one is ready, so each sweep lists them.
// This only ever adds members. What becomes of one afterwards is seen by its own sweep.

import { MAX_DELAY_SECONDS } from "../aws/queue.ts";
import { placesOf, SELF, STAND_IN } from "../config/groups.ts";
import type { ClusterConfig } from "../config/schema.ts";
import { messageOf } from "../errors.ts";
import { type KnownAddresses, knownAddressesKey } from "../fleet/address.ts";
import { retagged } from "../fleet/admission.ts";
import type { Description } from "../fleet/description.ts";
import { pinKey } from "../fleet/pin.ts";
import { digest } from "../ids.ts";
import { type Labels, labelRequirements } from "../kube/selector.ts";
import { accountOf } from "../names.ts";
import type { FleetContext } from "../sdk/context.ts";
import { type Key, SWEEP } from "../sdk/key.ts";
import { count } from "../telemetry/metrics.ts";
import { clock } from "../time.ts";
import { metrics } from "./controller.ts";
import { describeEks, type EksCluster, isTagged, listEks, type Place } from "./eks.ts";
import type { Upkeep } from "./upkeep.ts";

/** The name of either key is an account and a region. A cluster's has its name in EKS as a third word. */
const PLACE = "EksPlace";
const CANDIDATE = "EksCluster";
/** EKS allows an account about ten calls a second, and others share them. */
const DESCRIBES_PER_SECOND = 3;

const idOf = ({ roleArn, region }: Place, home: string | undefined) =>
  `${accountOf(roleArn) ?? SELF} ${region ?? home}`;

function placesIn({ config, region }: Description): Map<string, Place> {
  const places = config.discovery ? (config.groups ?? []).flatMap(placesOf) : [];
  return new Map(places.toReversed().map((place) => [idOf(place, region), place]));
}

export const placesToSearch = (description: Description): Key[] =>
  [...placesIn(description).keys()].map((name) => ({ kind: PLACE, name }));

/** The tags that are valid as labels. AWS allows more in a tag, such as spaces. */
export function labelsOf({ tags = {} }: EksCluster): Labels {
  const isLabel = ([key, value]: [string, string]) => {
    try {
      return labelRequirements({ matchLabels: { [key]: value } }).length > 0;
    } catch {
      return false;
    }
  };
  return Object.fromEntries(Object.entries(tags).filter(isLabel));
}

/** Its name in EKS where that is valid and free, and otherwise one that says which cluster of that name it is. */
export function namesFor(eks: string, place: string): string[] {
  const plain = (max: number) => eks.toLowerCase().replaceAll("_", "-").slice(0, max).replace(/-+$/, "");
  return [plain(48), `${plain(39)}-${digest([place, eks], 8).toLowerCase()}`].filter((name) => name !== STAND_IN);
}

export async function discover({ description, members, deployment }: Upkeep, { kind, name }: Key, fleet: FleetContext) {
  const [account, region, eks] = name.split(" ");
  const id = `${account} ${region}`;
  const place = placesIn(description).get(id);
  if (!place) return;
  const isHere = (cluster: ClusterConfig) => idOf(cluster, description.region) === id;
  const known = new Set((await fleet.latestConfig()).clusters.filter(isHere).map((cluster) => cluster.eks));
  // The next sweep is the retry.
  const giveUp = (error: unknown) => {
    count(metrics.eksFailures, 1);
    fleet.log.warn("could not search EKS", { account, region, error: messageOf(error) });
  };

  if (kind === PLACE) {
    const unknown = ((await listEks(fleet, place).catch(giveUp)) ?? []).filter((each) => !known.has(each));
    const delayOf = (i: number) => Math.min(MAX_DELAY_SECONDS, Math.floor(i / DESCRIBES_PER_SECOND));
    await Promise.all(
      unknown.map((each, i) => fleet.enqueue([{ kind: CANDIDATE, name: `${id} ${each}` }], delayOf(i))),
    );
    return;
  }
  const found = eks && !known.has(eks) ? await describeEks(fleet, { ...place, eks }).catch(giveUp) : undefined;
  if (!eks || !found || !isTagged(description, found) || found.status === "DELETING") return;
  const member = { joinedAt: clock.now(), labels: {}, runs: {}, eks, ...place, discovered: {} };
  for (const candidate of namesFor(eks, id)) {
    // A name that has a pin still stands for the claims of the cluster that had it.
    const isListed = description.config.clusters.some((each) => each.name === candidate);
    const former = await deployment.table.get<KnownAddresses>(knownAddressesKey(candidate));
    const wasThis = former?.eks === eks && idOf(former, description.region) === id;
    if (isListed || (!wasThis && (await deployment.table.get(pinKey(candidate))))) continue;
    const stored = await members.update(
      description,
      candidate,
      (current) => current ?? retagged(description, member, labelsOf(found)).member,
    );
    if (stored?.eks !== eks || idOf(stored, description.region) !== id) continue;
    fleet.log.info("found an EKS cluster", { cluster: candidate, account, region });
    return fleet.enqueue([{ ...SWEEP, cluster: candidate }]);
  }
}
