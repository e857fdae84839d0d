// The limit on events, for each cluster and for the deployment. All of this is pure.

/** Events a second: a quarter of the `PutEvents` quota in the smallest regions, which hints need too. */
export const DEPLOYMENT_RATE = 100;
export const WINDOW_MS = 2000;
/** A cluster that has been quiet for this long has no storm, whatever turns it was given. */
const QUIET_MS = 30_000;

interface Usage {
  /** When its latest window began, and how many events it sent in that. */
  window: number;
  sent: number;
  /** When it was first refused, and the turn of the next to be refused. */
  storm?: { since: number; nextTurn: number } | undefined;
}

/** By cluster. Times are in epoch milliseconds. */
export type Usages = Record<string, Usage>;

export interface Grant {
  usages: Usages;
  /** For each request: undefined if it may be sent now, or else when to ask again. */
  turns: (number | undefined)[];
  /** From the first refusal to the last turn. */
  stormSeconds: number;
}

/**
 * Each request is a number of events. Those that are refused get turns at the rate that the cluster may expect, so
 * that a backlog is not asked about again and again. A turn is no promise: only `sent` decides.
 */
export function grant(stored: Usages, cluster: string, maxRate: number, requests: number[], now: number): Grant {
  // A process whose clock lags must not reopen a window.
  const window = Math.max(now - (now % WINDOW_MS), ...Object.values(stored).map((usage) => usage.window));
  const recent = new Map(Object.entries(stored).filter(([, usage]) => usage.window > window - QUIET_MS));
  const sentBy = (usage?: Usage) => (usage?.window === window ? usage.sent : 0);
  const stormOf = (usage?: Usage) => (usage?.storm && usage.storm.nextTurn > now - QUIET_MS ? usage.storm : undefined);
  const own = recent.get(cluster);
  recent.delete(cluster);

  const others = [...recent.values()];
  const capacity = (DEPLOYMENT_RATE * WINDOW_MS) / 1000;
  const left = capacity - others.reduce((sum, usage) => sum + sentBy(usage), 0);
  // Clusters in a storm get equal shares, and one more share stays free for the quiet ones.
  const rivals = others.filter((usage) => (usage.storm?.nextTurn ?? 0) > now).length;
  const fair = rivals === 0 ? capacity : Math.max(2, Math.floor(capacity / (rivals + 2)));
  const share = Math.min((maxRate * WINDOW_MS) / 1000, fair);

  let [sent, storm] = [sentBy(own), stormOf(own)];
  const turns = requests.map((events) => {
    if (sent + events <= Math.min(share, left)) {
      sent += events;
      return undefined;
    }
    const turn = Math.max(storm?.nextTurn ?? 0, window + WINDOW_MS);
    storm = { since: storm?.since ?? now, nextTurn: turn + Math.ceil((events * WINDOW_MS) / share) };
    return turn - (turn % WINDOW_MS);
  });
  const usages = Object.fromEntries(recent.set(cluster, { window, sent, storm }));
  return { usages, turns, stormSeconds: storm ? (storm.nextTurn - storm.since) / 1000 : 0 };
}
