// The table: one record for each Service, each cluster's health, and the Services that a slow cluster is behind on.
import { gunzipSync, gzipSync } from "node:zlib";
import { type FleetContext, type ItemKey, put, remove, type Stored, type Table } from "../../shared/sdk.ts";
import { idOf, type ServiceRef } from "./api.ts";
import type { Health } from "./health.ts";
import type { Hold } from "./holds.ts";
import type { Source } from "./slices.ts";

/** DynamoDB takes 400 KB in an item. */
const MAX_BYTES = 350_000;

/** What cannot be read again. Lists stand in for maps, since a cluster may be named like a property of all objects. */
export interface ServiceRecord<Facts> {
  facts: Facts;
  /** Every cluster that takes part or holds something of ours. */
  clusters: string[];
  /** Those of them that are owed a cleanup. */
  owed: string[];
  /** What we created stays ours, even if an edit strips its marks. */
  created: [cluster: string, uid: string][];
  /** The slices of providers that cannot be read, and of those that no consumer need have a copy of. */
  lastKnown: [provider: string, sources: Source[]][];
  holds: Hold[];
  /** The consumers from which endpoints are withheld, or whose own addresses could not be read. Absent if none. */
  overlapping?: string[] | undefined;
  /** Digests of the Warning Events that have been recorded and still apply. */
  warned: string[];
}

export type Loaded<Facts> = { record: ServiceRecord<Facts>; version: string };
type Packed = { packed: Uint8Array };

export function unpack<T>(bytes: Uint8Array): T {
  return JSON.parse(gunzipSync(bytes).toString());
}

/** Table capacity is billed by the kilobyte, and Kubernetes JSON shrinks about tenfold. */
const pack = (value: unknown) => gzipSync(JSON.stringify(value));

/** Endpoints that are too many for an item live on in the consumers' copies alone. */
export function fitted<Facts>(record: ServiceRecord<Facts>): ServiceRecord<Facts> {
  return record.lastKnown.length > 0 && pack(record).length > MAX_BYTES ? { ...record, lastKnown: [] } : record;
}

export const healthKey = (partition: string, cluster: string) => ({ pk: `${partition}#health`, sk: cluster });

export class Store<Facts> {
  readonly #table: Table;
  readonly #log: FleetContext["log"];
  readonly #partition: string;

  constructor({ table, log }: FleetContext, partition: string) {
    this.#table = table;
    this.#log = log;
    this.#partition = partition;
  }

  async load(ref: ServiceRef): Promise<Loaded<Facts> | undefined> {
    const item = await this.#table.get<Packed>(this.#key("services", idOf(ref)));
    return item && { record: unpack(item.packed), version: item.version };
  }

  /** By id. One of an unknown format has no value here, and fails alone when its own key is reconciled. */
  async loadAll(prefix = ""): Promise<Map<string, Loaded<Facts> | undefined>> {
    const all = new Map<string, Loaded<Facts> | undefined>();
    const items = await this.#table.query<Packed>(this.#key("services", "").pk, prefix, ({ key, message }) => {
      this.#log.error("skipped a table item", { error: message });
      all.set(key.sk, undefined);
    });
    for (const { sk, packed, version } of items) all.set(sk, { record: unpack(packed), version });
    return all;
  }

  /** The write that replaces the record of that version. */
  saving(ref: ServiceRef, record: ServiceRecord<Facts> | undefined, previous: { version: string } | undefined) {
    const key = this.#key("services", idOf(ref));
    return record ? put(key, { packed: pack(record) }, previous) : remove({ ...key, version: previous?.version });
  }

  async health(): Promise<Map<string, Stored<Health>>> {
    const items = await this.#table.query<Health>(healthKey(this.#partition, "").pk);
    return new Map(items.map((item) => [item.sk, item]));
  }

  /** Each call gives the item a new version, so a catch-up that began earlier cannot remove it. */
  async addToBacklog(cluster: string, ref: ServiceRef): Promise<void> {
    await this.#table.update(this.#key("backlog", `${cluster}/${idOf(ref)}`), () => ({ cluster, ref }));
  }

  backlog(cluster?: string): Promise<Stored<{ cluster: string; ref: ServiceRef }>[]> {
    return this.#table.query(this.#key("backlog", "").pk, cluster ? `${cluster}/` : "");
  }

  #key(kind: string, sk: string): ItemKey {
    return { pk: `${this.#partition}#${kind}`, sk };
  }
}
