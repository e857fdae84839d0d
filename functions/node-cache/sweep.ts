import pMap from "p-map";
import { listNodes } from "../../shared/kube/nodes.ts";
import { type Context, type FleetContext, observe } from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { Monitoring } from "./dynatrace.ts";
import { type Entry, NODE, NOTICE } from "./entry.ts";
import { factsOf } from "./facts.ts";
import { metrics } from "./metrics.ts";
import { Store } from "./store.ts";
import { HOUR_MS, isSame, isSpent, sighted } from "./transitions.ts";

/** Long enough to undo a mistake in the configuration. */
const ABANDONED_MS = 24 * HOUR_MS;

const keyOf = (kind: string, { name, uid }: Pick<Entry, "name" | "uid">) => ({ kind, name, uid });

/** Enqueues the Nodes whose entries are out of date. Each is read again before anything is written. */
export async function sweep(context: Context): Promise<void> {
  const { cluster } = context;
  const store = new Store(context);
  await store.register(cluster.name);
  const entries = await store.entries(cluster.name);

  // Before the cluster is asked, because it may be down.
  const owing = entries.filter(({ notices }) => notices.length > 0);
  if (owing.length > 0) {
    const oldest = Math.min(...owing.flatMap(({ notices }) => notices.map(({ time }) => time)));
    observe(metrics.undelivered, (clock.now() - oldest) / 1000, { Cluster: cluster.name });
    await context.enqueue(owing.map((entry) => keyOf(NOTICE, entry)));
  }

  const nodes = await listNodes(context.kube);
  const owners = await new Monitoring(context).ownersIfKnown();
  const now = clock.now();
  const unseen = new Map(entries.map((entry) => [entry.uid, entry]));
  const changed = nodes.filter((node) => {
    const { name, uid } = node.metadata;
    const entry = unseen.get(uid);
    unseen.delete(uid);
    return !isSame(entry, sighted(entry, { name, uid, ...factsOf(node) }, owners.get(name), { cluster, now }));
  });
  const vanished = [...unseen.values()].filter(({ gone }) => gone === undefined);
  await context.enqueue([...vanished, ...changed.map(({ metadata }) => metadata)].map((each) => keyOf(NODE, each)));

  const spent = entries.filter((entry) => isSpent(entry, now));
  await pMap(spent, (entry) => store.drop(cluster.name, entry), { concurrency: 8, signal: context.signal });
}

/** Drops the entries of clusters that no longer have a node cache. Their Nodes are not announced. */
export async function sweepFleet(fleet: FleetContext): Promise<void> {
  const store = new Store(fleet);
  const configured = new Set(fleet.clusters.map(({ name }) => name));
  for (const cluster of await store.registered()) {
    if (configured.has(cluster.sk)) continue;
    const entries = await store.entries(cluster.sk);
    const abandoned = entries.filter(({ seen }) => clock.now() - seen > ABANDONED_MS);
    await pMap(abandoned, (entry) => store.drop(cluster.sk, entry), { concurrency: 8, signal: fleet.signal });
    if (entries.length === 0) await store.unregister(cluster);
  }
}
