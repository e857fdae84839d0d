// The Dispatch job: from the table to a consumer's slice copies.

import pMap from "p-map";
import { isAlreadyExists, Waiting, WriteConflict } from "../../shared/sdk.ts";
import { type CollectedItem, readCollected } from "./collected.ts";
import { isSliceCopy, LABELS } from "./marks.ts";
import { providersFor } from "./plan.ts";
import type { Facts } from "./report.ts";
import { SLICES, type Slice } from "./resources.ts";
import type { Scene } from "./scene.ts";
import { CONFLICT } from "./service-copy.ts";
import { copyBody, copyNames, providerOf, type SliceWrite, type Source, sliceSteps } from "./slice-copy.ts";
import { clusterOfItem } from "./store.ts";
import { Refused, type Visit } from "./visit.ts";

const CONCURRENCY = 4;

export function decideDispatch(
  scene: Scene,
  items: readonly CollectedItem[],
  slices: readonly Slice[],
  conflict: boolean,
) {
  const { plan, cluster, health } = scene;
  const byProvider = Map.groupBy(items, clusterOfItem);
  const providers = conflict ? [] : providersFor(plan, cluster, health);
  const sources = new Map(providers.map((provider) => [provider, readCollected(byProvider.get(provider) ?? [])]));
  const copies = slices.filter(({ metadata }) => isSliceCopy(metadata));
  const facts: Facts = { from: providers.filter((provider) => sources.get(provider)?.length) };
  return { ...sliceSteps(plan.name, sources, copies), facts };
}

export async function dispatch(visit: Visit): Promise<Facts> {
  const { store, scene, ref } = visit;
  const consumes = scene.plan.consumers.includes(scene.cluster);
  const conflict = consumes && (await visit.inConflict());
  // The copies are read first, so that a write based on older records fails on the copy's version.
  const slices = await visit.slices();
  const { writes, deletes, facts } = decideDispatch(
    scene,
    consumes ? await store.collected(ref) : [],
    slices,
    conflict,
  );

  const errors: unknown[] = [];
  const each = <T>(items: T[], act: (item: T) => Promise<void>) =>
    pMap(items, (item) => act(item).catch((error: unknown) => errors.push(error)), { concurrency: CONCURRENCY });
  // Writes come first, so that an endpoint which moves between slices is never missing.
  await each(writes, (write) => writeCopy(visit, write));
  await each(deletes, (copy) => deleteCopy(visit, copy));
  if (errors.length > 0) throw errors[0];
  if (conflict) throw new Refused(CONFLICT);
  return facts;
}

async function deleteCopy(visit: Visit, { metadata }: Slice): Promise<void> {
  await visit.kube.delete(SLICES, metadata);
  visit.changed("dispatch", "delete", metadata.name);
}

async function writeCopy(visit: Visit, { source, read, existing }: SliceWrite): Promise<void> {
  const { kube, ref } = visit;
  const content = read();

  async function update(copy: Slice) {
    // The address type cannot be changed. The next pass creates the copy again.
    if (copy.addressType !== content.addressType) return deleteCopy(visit, copy);
    const updated = await kube.replace(SLICES, copyBody(ref, copy.metadata.name, source, content, copy));
    visit.changed("dispatch", "update", copy.metadata.name, [copy, updated]);
  }

  if (existing) return update(existing);
  for (const name of copyNames(source)) {
    try {
      await visit.create(SLICES, copyBody(ref, name, source, content));
      return visit.changed("dispatch", "create", name);
    } catch (error) {
      if (!isAlreadyExists(error)) throw error;
    }
    const holder = await kube.get(SLICES, { namespace: ref.namespace, name });
    if (!holder) throw new WriteConflict(`the slice ${name} came and went`);
    if (isSliceCopy(holder.metadata) && (providerOf(holder) ?? source.provider) === source.provider) {
      await checkUnwanted(visit, holder, source);
      return update(holder);
    }
  }
  throw new Refused(`other slices have the names ${copyNames(source).join(" and ")}`);
}

/** The source was relabelled, or the copy was. Taking it while another Service still wants it would start a fight. */
async function checkUnwanted({ store, ref }: Visit, { metadata }: Slice, source: Source): Promise<void> {
  const name = metadata.labels?.[LABELS.serviceName];
  // This pass did not see it, so a rival has just made it, perhaps from newer records.
  if (name === ref.name) throw new WriteConflict(`the slice ${metadata.name} was created meanwhile`);
  const theirs = name ? readCollected(await store.collected({ ...ref, name }, source.provider)) : undefined;
  if (theirs?.some((slice) => slice.name === source.name)) {
    throw new Waiting(`the slice ${metadata.name} still belongs to the Service ${name}`);
  }
}
