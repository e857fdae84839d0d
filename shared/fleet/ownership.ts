// Whether a cluster may join under a name, and the pin and marker that record it.
import type { Stored } from "../aws/item.ts";
import type { Table } from "../aws/table.ts";
import { clusterNamed } from "../config/lookup.ts";
import type { Config } from "../config/schema.ts";
import type { KubeClient } from "../kube/client.ts";
import { CONFIG_MAPS } from "../kube/resources.ts";
import type { Endpoint } from "../kube/transport.ts";
import { type KnownAddresses, knownAddressesKey, knownAddressesOf, ping } from "./address.ts";
import { MARKER, type Marker, readClusterUid, readMarker } from "./marker.ts";
import { PINS, type Pin, pinKey } from "./pin.ts";

/** No stored object has this version, so an apply that carries it can only create. */
const CREATE_ONLY = "1";

export interface Claimant {
  config: Config;
  owner: string;
  table: Table;
  /** It will change nothing in the cluster, and may end without a word, so its marker keeps nobody out. */
  onlyLooks?: boolean;
  /** Any further sign that the cluster which the name is pinned to is still there. */
  signOfLife?: () => Promise<string | undefined>;
  /** Throws to keep the cluster out. It is told whether the cluster is ours already. */
  admit?: ((isOurs: boolean) => Promise<void>) | undefined;
}

export interface Consent {
  /** The name may move to another cluster. */
  replace?: boolean | undefined;
  /** The cluster may be taken from another deployment. */
  takeOver?: boolean | undefined;
}

/** The cluster answers, but it is not the one we know, or not ours. */
export class NotOurs extends Error {}

interface Found {
  uid: string;
  marker: Marker | undefined;
  pins: Stored<Pin>[];
}

export function objection({ config, owner }: Claimant, name: string, found: Found, consent: Consent) {
  const { uid, marker, pins } = found;
  const isOtherName = (other: string | undefined) =>
    other !== name && config.clusters.some((cluster) => cluster.name === other);
  const twin = pins.find((pin) => pin.uid === uid && isOtherName(pin.sk))?.sk;
  if (twin) return `it is already connected as ${twin}, and one cluster cannot have two names`;
  const pinned = pins.find(({ sk }) => sk === name);
  if (pinned && pinned.uid !== uid && !consent.replace) {
    return "another cluster answers under this name; check the context, or use --replace if it was rebuilt";
  }
  if (marker && !marker.dryRun && marker.owner !== owner && !consent.takeOver) {
    return `it belongs to the deployment ${marker.owner}; use --take-over to take it from there`;
  }
  if (marker?.owner === owner && isOtherName(marker.cluster) && !consent.takeOver) {
    return `its marker names it ${marker.cluster}, and one cluster cannot have two names; check the context`;
  }
  return undefined;
}

/** Pins and marks the cluster, and says whether it was ours already. It writes nothing if there is an objection. */
export async function takeOwnership(
  claimant: Claimant,
  name: string,
  kube: KubeClient,
  endpoint: Endpoint,
  consent: Consent,
) {
  const { owner, table, onlyLooks = false } = claimant;
  const [uid, marker, pins] = await Promise.all([readClusterUid(kube), readMarker(kube), table.query<Pin>(PINS)]);
  const problem = objection(claimant, name, { uid, marker, pins }, consent);
  if (problem) throw new NotOurs(problem);
  if (pins.some((pin) => pin.sk === name && pin.uid !== uid)) await requireGone(claimant, name, endpoint);
  const wasOurs = marker?.owner === owner && marker.cluster === name;
  await claimant.admit?.(wasOurs && !marker.dryRun);

  // Of two who race for one cluster, one fails here. A new owner starts without an epoch, so it adopts.
  // What the last owner's controllers have left is the new owner's to report.
  const data = { owner, cluster: name, controllers: marker?.controllers, ...(onlyLooks && { dryRun: "true" }) };
  const metadata = { ...MARKER, resourceVersion: marker?.resourceVersion ?? CREATE_ONLY };
  // RBAC can limit an apply to one name, but not a create.
  if (!marker)
    await kube.patch(CONFIG_MAPS, MARKER, { apiVersion: "v1", kind: "ConfigMap", metadata, data }, { type: "apply" });
  else if (!wasOurs) await kube.replace(CONFIG_MAPS, { metadata, data });
  else if (marker.dryRun !== onlyLooks)
    await kube.patch(CONFIG_MAPS, MARKER, { metadata, data: { dryRun: data.dryRun ?? null } });
  await table.update<Pin>(pinKey(name), (pin) =>
    pin?.uid === uid ? undefined : { uid, connected: pin ? pin.connected : false },
  );
  const whereabouts = knownAddressesOf(endpoint, clusterNamed(claimant.config, name));
  await table.update<KnownAddresses>(knownAddressesKey(name), () => whereabouts);
  return { uid, wasOurs };
}

/** Replacing a cluster releases the old one's blocks, and a wrong context looks just like a rebuild. */
async function requireGone({ table, signOfLife }: Claimant, name: string, { server }: Endpoint): Promise<void> {
  const [old] = (await table.get<KnownAddresses>(knownAddressesKey(name)))?.addresses ?? [];
  const reply = old && old.server !== server ? await ping(old) : undefined;
  const sign = reply?.answered ? reply.detail : await signOfLife?.();
  if (sign) throw new NotOurs(`the cluster that had this name is still there (${sign}); check the context`);
}
