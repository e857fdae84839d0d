// The Collect job: from a provider's slices to the table.
import type { ItemKey } from "../../shared/sdk.ts";
import { type CollectedItem, collectWrites } from "./collected.ts";
import { keyFor } from "./keys.ts";
import { isSourceSlice } from "./marks.ts";
import type { Facts } from "./report.ts";
import type { Slice } from "./resources.ts";
import type { Scene } from "./scene.ts";
import { exported } from "./slice-content.ts";
import type { Visit } from "./visit.ts";

export function decideCollect(scene: Scene, head: ItemKey, items: readonly CollectedItem[], slices: readonly Slice[]) {
  const sources = slices.filter(({ metadata }) => isSourceSlice(metadata));
  const contents = new Map(sources.map((slice) => [slice.metadata.name, exported(slice, scene.keepTopology)]));
  const facts: Facts = { hasSlices: contents.size > 0 };
  return { transactions: collectWrites(head, items, contents), facts };
}

/** `announce` asks for a dispatch even if nothing changed, in case an earlier attempt stopped just after its write. */
export async function collect(visit: Visit, announce: boolean): Promise<Facts> {
  const { context, store, scene, ref } = visit;
  const { cluster, plan } = scene;
  const items = await store.collected(ref, cluster);
  if (!plan.providers.includes(cluster)) {
    await store.remove(items);
    if (items.length > 0) visit.changed("collect", "forget", ref.name);
    return { hasSlices: undefined };
  }

  const slices = (await visit.inConflict()) ? [] : await visit.slices();
  const { transactions, facts } = decideCollect(scene, store.headKey(ref, cluster), items, slices);
  for (const writes of transactions) await context.table.write(...writes);
  if (transactions.length > 0) visit.changed("collect", "record", ref.name);
  if (transactions.length > 0 || announce) {
    const consumers = plan.consumers.filter((consumer) => consumer !== cluster);
    await context.enqueue(consumers.map((consumer) => keyFor("dispatch", ref, consumer)));
  }
  return facts;
}
