// The cache's items: an entry for each Node, a pointer to it from its instance id, and a list of clusters.
import {
  type FleetContext,
  type ItemKey,
  put,
  remove,
  retryConflicts,
  type Stored,
  type Write,
} from "../../shared/sdk.ts";
import { type Entry, entriesOf, entryKey } from "./entry.ts";
import { isSame } from "./transitions.ts";

export interface EntryRef {
  cluster: string;
  name: string;
  uid: string;
}

const CLUSTERS = "node-cache#clusters";
const pointersOf = (instanceId: string) => `node-cache#instance#${instanceId}`;

export class Store {
  readonly #fleet: FleetContext;

  constructor(fleet: FleetContext) {
    this.#fleet = fleet;
  }

  /** Reads, changes and writes an entry until that sticks. `change` runs after each read. */
  update(
    ref: EntryRef,
    change: (entry: Entry | undefined) => Entry | undefined | Promise<Entry | undefined>,
  ): Promise<Entry | undefined> {
    const { table } = this.#fleet;
    const key = entryKey(ref.cluster, ref);
    return retryConflicts(async () => {
      const current = await table.get<Entry>(key);
      const next = await change(current);
      if (!next || isSame(current, next)) return current;
      await table.write(put(key, next, current), ...(await this.#repoint(ref, current?.instanceId, next.instanceId)));
      return next;
    });
  }

  /** Does nothing if the entry has changed since it was read. */
  async drop(cluster: string, entry: Stored<Entry>): Promise<void> {
    const pointer = await this.#repoint({ ...entry, cluster }, entry.instanceId, undefined);
    await this.#fleet.table.tryWrite(remove(entry), ...pointer);
  }

  entries(cluster: string): Promise<Stored<Entry>[]> {
    return this.#query(entriesOf(cluster));
  }

  /** An instance that registers again, here or in another cluster, has several. */
  entriesOfInstance(instanceId: string): Promise<EntryRef[]> {
    return this.#query<EntryRef>(pointersOf(instanceId));
  }

  /** The table cannot be scanned, so this is how a cluster's entries are found once it has left the configuration. */
  async register(cluster: string): Promise<void> {
    await this.#fleet.table.update({ pk: CLUSTERS, sk: cluster }, (current) => (current ? undefined : {}));
  }

  registered(): Promise<Stored<object>[]> {
    return this.#query(CLUSTERS);
  }

  async unregister(item: Stored<object>): Promise<void> {
    await this.#fleet.table.tryWrite(remove(item));
  }

  async #repoint({ cluster, name, uid }: EntryRef, from: string | undefined, to: string | undefined) {
    if (from === to) return [];
    const { table } = this.#fleet;
    const keyOf = (instanceId: string): ItemKey => ({ pk: pointersOf(instanceId), sk: `${cluster}#${uid}` });
    const old = from && (await table.get(keyOf(from)));
    const writes: Write[] = old ? [remove(old)] : [];
    if (to) writes.push(put(keyOf(to), { cluster, name, uid }, await table.get(keyOf(to))));
    return writes;
  }

  #query<T>(pk: string): Promise<Stored<T>[]> {
    const { table, log } = this.#fleet;
    return table.query<T>(pk, "", (error) => log.warn("skipped a table item", { error: error.message }));
  }
}
