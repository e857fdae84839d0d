// How an entry changes. Pure. Each function returns a new entry, which is written only if it differs.
import { isDeepStrictEqual } from "node:util";
import { type ClusterConfig, digest, type Key } from "../../shared/sdk.ts";
import type { Destination, Entry, Reason } from "./entry.ts";
import type { NodeFacts, Owner } from "./facts.ts";
import { settingsOf } from "./settings.ts";

export const HOUR_MS = 3_600_000;
/** `seen` is this coarse so that a sweep over unchanged Nodes seldom writes. */
const SEEN_EVERY_MS = HOUR_MS / 2;

export interface Observation {
  cluster: ClusterConfig;
  now: number;
}

function destinationsOf(cluster: Observation["cluster"]): Destination[] {
  return ["bus", ...(["webhook", "dynatrace"] as const).filter((destination) => settingsOf(cluster)?.[destination])];
}

/** Nothing that was known is forgotten: a Node loses its IP and its DynaKube just when they are needed. */
export function sighted(
  entry: Entry | undefined,
  node: NodeFacts & Pick<Entry, "name" | "uid">,
  owner: Owner | undefined,
  occasion: Observation,
): Entry {
  const { now } = occasion;
  const next: Entry = {
    notices: [],
    ...entry,
    name: node.name,
    uid: node.uid,
    instanceId: node.instanceId ?? entry?.instanceId,
    ip: node.ip ?? entry?.ip ?? owner?.ip,
    dynakube: owner?.dynakube ?? entry?.dynakube,
    dynakubeIp: owner?.ip ?? entry?.dynakubeIp,
    seen: entry && now - entry.seen < SEEN_EVERY_MS ? entry.seen : now,
  };
  return node.leaving ? announced(next, node.leaving, occasion) : next;
}

export function deleted(entry: Entry, occasion: Observation): Entry {
  if (entry.gone !== undefined) return entry;
  return { ...announced(entry, "Deleted", occasion, entry.seen), gone: occasion.now };
}

/** For a Node that went before it was cached. A hint older than an entry's afterlife may have been announced already. */
export function missed(node: Pick<Entry, "name" | "uid">, tombstone: Key["tombstone"], occasion: Observation) {
  const { at, instanceId, ip } = tombstone ?? {};
  const seen = Number(at);
  if (!(occasion.now - seen < HOUR_MS)) return undefined;
  return deleted({ name: node.name, uid: node.uid, instanceId, ip, seen, notices: [] }, occasion);
}

/** These set a deadline, which is news even about a Node that was known to be leaving. */
const WARNINGS: Reason[] = ["SpotInterruption", "AutoScalingTermination"];

/** Adds a notice, unless the Node had one within the hour. A warning is held back only by one of its own kind. */
export function announced(entry: Entry, reason: Reason, { cluster, now }: Observation, seen = now): Entry {
  const isRecent = (time: number | undefined) => time !== undefined && now - time <= HOUR_MS;
  const isWarning = WARNINGS.includes(reason);
  const lastTold = !isWarning || entry.reason === reason ? entry.marked : undefined;
  if (entry.gone !== undefined || isRecent(lastTold) || isRecent(entry.warned?.[reason])) return entry;
  // A destination that is down for days is not owed the same news once for every hour.
  const needless = entry.notices.filter((notice) => notice.reason === reason).flatMap(({ owedTo }) => owedTo);
  // Dynatrace is told only that the host is going, whatever the reason.
  if (isRecent(entry.marked)) needless.push("dynatrace");
  const owedTo = destinationsOf(cluster).filter((destination) => !needless.includes(destination));
  const notice = { id: digest([cluster.name, entry.uid, now, reason], 32), reason, time: now, seen, owedTo };
  const notices = [...entry.notices, ...(owedTo.length > 0 ? [notice] : [])];
  const warned = isWarning ? { warned: { ...entry.warned, [reason]: now } } : {};
  return { ...entry, ...warned, seen, marked: now, reason, notices };
}

/** Takes the lease if there is something to send and nobody else is sending it. */
export function leased(entry: Entry, lease: NonNullable<Entry["lease"]>, now: number): Entry {
  return entry.notices.length > 0 && (entry.lease?.until ?? 0) <= now ? { ...entry, lease } : entry;
}

/** Strikes off what has arrived, and gives back the holder's lease. */
export function delivered(entry: Entry, holder: string, arrived: (id: string, to: Destination) => boolean): Entry {
  const notices = entry.notices
    .map((notice) => ({ ...notice, owedTo: notice.owedTo.filter((destination) => !arrived(notice.id, destination)) }))
    .filter(({ owedTo }) => owedTo.length > 0);
  return { ...entry, notices, lease: entry.lease?.holder === holder ? undefined : entry.lease };
}

export function isSpent({ gone, notices }: Entry, now: number): boolean {
  return gone !== undefined && notices.length === 0 && now - gone > HOUR_MS;
}

/** The table keeps neither undefined fields nor the order of the others. */
export function isSame(a: Entry | undefined, b: Entry): boolean {
  return a !== undefined && isDeepStrictEqual(JSON.parse(JSON.stringify(a)), JSON.parse(JSON.stringify(b)));
}
