// What every function has to know of each cluster. Each cluster has an item, so that no item grows with the fleet, and
// one small item names the latest changes, so that a warm function reads only those.
import { put, remove, type Stored } from "../aws/item.ts";
import { retryConflicts, type Table } from "../aws/table.ts";
import type { Member } from "./members.ts";
import type { Tenure } from "./tenure.ts";

export const ROSTER = "roster";
export const entryKey = (cluster: string) => ({ pk: ROSTER, sk: cluster });
/** In the partition that functions read anyway, and after the pauses, so that whoever sees one lifted sees this too. */
export const CHANGES_KEY = { pk: "control", sk: "roster" };
/** These fit in one write unit. */
const CHANGES_KEPT = 10;

export interface Entry {
  /** Of its stored credential. Reading this is far cheaper than reading that. */
  revision?: string | undefined;
  /** By controller. */
  tenures?: Record<string, Tenure> | undefined;
  member?: Member | undefined;
}

export interface Changes {
  /** The oldest comes first. Each has the version that it gave the cluster's entry. */
  changes: { cluster: string; version: string; isRemoval?: boolean | undefined }[];
  /** The table that is known to hold every member. A wiped or restored one does not. */
  completeIn?: string | undefined;
}

export type Entries = ReadonlyMap<string, Stored<Entry>>;

const turns = new WeakMap<Table, Promise<unknown>>();

/** `change` gives undefined to leave the entry as it is, and null to remove it. It may be called several times. */
export function updateEntry(
  table: Table,
  cluster: string,
  change: (entry: Entry) => Entry | undefined | null | Promise<Entry | undefined | null>,
): Promise<void> {
  const update = () =>
    retryConflicts(async () => {
      const current = await table.get<Entry>(entryKey(cluster));
      const next = await change(current ?? {});
      if (next === undefined || (next === null && !current)) return;
      const head = await table.get<Changes>(CHANGES_KEY);
      const write = put(entryKey(cluster), next ?? {}, current);
      const latest = { cluster, version: write.put.version, isRemoval: next ? undefined : true };
      const changes = [...(head?.changes ?? []), latest].slice(-CHANGES_KEPT);
      await table.write(!next && current ? remove(current) : write, put(CHANGES_KEY, { ...head, changes }, head));
    });
  // Every change writes one shared item, so those of this process take turns instead of racing for it.
  const turn = (turns.get(table) ?? Promise.resolve()).then(update, update);
  turns.set(table, turn);
  return turn;
}

export async function readEntries(table: Table): Promise<Entries> {
  return new Map((await table.query<Entry>(ROSTER)).map((entry) => [entry.sk, entry]));
}

export function membersIn(entries: Entries): Map<string, Member> {
  return new Map([...entries].flatMap(([name, { member }]) => (member ? [[name, member] as const] : [])));
}

/** A process's copy of the entries. */
export class Roster {
  readonly #table: Table;
  #copy: { entries: Entries; upTo: string | undefined } = { entries: new Map(), upTo: undefined };

  constructor(table: Table) {
    this.#table = table;
  }

  /** The entries with at least these changes. It gives the same map for as long as there is no further one. */
  async after({ changes }: Changes = { changes: [] }): Promise<Entries> {
    const { entries: known, upTo } = this.#copy;
    const last = changes.at(-1)?.version;
    if (last === upTo) return known;
    const position = changes.findIndex(({ version }) => version === upTo);
    const unseen = new Map(changes.slice(position + 1).map((change) => [change.cluster, change]));
    const entries = position < 0 ? await readEntries(this.#table) : await this.#reread(known, [...unseen.keys()]);
    // A read can see half of a transaction. The next call then reads these entries again.
    const isWhole = unseen
      .values()
      .every(({ cluster, version, isRemoval }) => entries.get(cluster)?.version === (isRemoval ? undefined : version));
    if (isWhole) this.#copy = { entries, upTo: last };
    return entries;
  }

  async #reread(known: Entries, clusters: string[]): Promise<Entries> {
    const entries = new Map(known);
    for (const cluster of clusters) entries.delete(cluster);
    for (const entry of await this.#table.getMany<Entry>(clusters.map(entryKey)))
      if (entry) entries.set(entry.sk, entry);
    return entries;
  }
}
