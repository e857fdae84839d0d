// What has been announced of each object in a cluster, and what is still owed.
import { chunks, type Key, put, remove, type Stored, type Table } from "../../shared/sdk.ts";
import type { ForwardedEvent } from "./public.ts";
import type { Sighting } from "./sighting.ts";

export const PARTITIONS = "forwarded#*";

export interface Entry {
  /** Undefined once the object has left the rules. */
  seen?: Sighting | undefined;
  /** Of its last event, or 0 if it has had none. It is also about the time of that event. */
  sequence: number;
  /** Events are stored before they are published, so that a second attempt sends the very same ones. */
  owed: ForwardedEvent[];
  /** In epoch milliseconds: the turn that the rate limit gave them. */
  due?: number | undefined;
}

/** By `selectionIdOf`: when a rule was first tried, and whether the objects that it found have all been stored. */
export type Baselines = Record<string, { since: number; isComplete: boolean }>;

/** An entry is stored as text, because DynamoDB takes neither every number nor every depth that JSON does. */
type Item = Stored<{ json: string }>;

export interface Slot {
  key: Key;
  entry?: Entry | undefined;
  item?: Item | undefined;
}

const BASELINES = "rules#";
const objectsOf = (kindId: string) => `object#${kindId}#`;
/** A namespace has no slash. */
export const idOf = ({ namespace = "", name }: Pick<Key, "namespace" | "name">) => `${namespace}/${name}`;

export class Ledger {
  readonly #table: Table;
  readonly #pk: string;

  /** A dry run has a ledger of its own, so that what it only logged never counts as announced. */
  constructor(table: Table, cluster: string, dryRun: boolean) {
    this.#table = table;
    this.#pk = `forwarded#${cluster}${dryRun ? "#dry-run" : ""}`;
  }

  #keyOf(key: Key) {
    return { pk: this.#pk, sk: objectsOf(key.kind) + idOf(key) };
  }

  async read(key: Key): Promise<Slot> {
    const item = await this.#table.get<Item>(this.#keyOf(key));
    return { key, item, entry: item && JSON.parse(item.json) };
  }

  /** By `idOf`. */
  async readKind(kind: string): Promise<Map<string, Slot>> {
    const items = await this.#table.query<Item>(this.#pk, objectsOf(kind));
    return new Map(
      items.map((item) => {
        const id = item.sk.slice(objectsOf(kind).length);
        const [namespace, name = ""] = id.split("/");
        return [id, { key: { kind, namespace: namespace || undefined, name }, item, entry: JSON.parse(item.json) }];
      }),
    );
  }

  /** Throws `WriteConflict` if the slot has been written since it was read. */
  async write(slot: Slot, entry: Entry | undefined): Promise<Slot> {
    const { key, item } = slot;
    if (isStored(slot, entry)) return slot;
    const write = entry && put(this.#keyOf(key), { json: JSON.stringify(entry) }, item);
    await this.#table.write(write ?? remove({ ...this.#keyOf(key), ...item }));
    return { key, entry, item: write?.put };
  }

  async baselines(kindId: string): Promise<Baselines> {
    return (await this.#table.get<{ rules: Baselines }>({ pk: this.#pk, sk: BASELINES + kindId }))?.rules ?? {};
  }

  async setBaselines(kindId: string, rules: Baselines): Promise<void> {
    await this.#table.update({ pk: this.#pk, sk: BASELINES + kindId }, () => ({ rules }));
  }

  /** The kinds that have had a rule, and may still have entries. */
  async kinds(): Promise<string[]> {
    return (await this.#table.query(this.#pk, BASELINES)).map(({ sk }) => sk.slice(BASELINES.length));
  }

  /** Removes one kind, or everything. Baselines go last, since they are how a kind's entries are found. */
  async forget(kindId?: string): Promise<void> {
    for (const prefix of [kindId ? objectsOf(kindId) : "object#", BASELINES + (kindId ?? "")]) {
      const items = await this.#table.query(this.#pk, prefix);
      const chosen = items.filter(({ sk }) => !kindId || prefix.endsWith("#") || sk === prefix);
      for (const some of chunks(chosen, 32)) await Promise.all(some.map((item) => this.#table.tryWrite(remove(item))));
    }
  }
}

export const isStored = ({ item }: Slot, entry: Entry | undefined) => item?.json === JSON.stringify(entry);
