// Version 0.2 kept every cluster's credential revision in one item, and every cluster's tenure in one for each
// controller. Functions read those items until the `clusters` function has moved them into the roster.
import { remove, type Stored } from "../aws/item.ts";
import type { Table } from "../aws/table.ts";
import { own } from "../config/groups.ts";
import { updateEntry } from "./roster.ts";
import { type Tenure, type Tenures, updateTenures } from "./tenure.ts";

export const REVISIONS_KEY = { pk: "control", sk: "credentials" };
export const TENURES_PREFIX = "tenure#";

export interface LegacyItem {
  revisions?: Record<string, string>;
  tenures?: [cluster: string, tenure: Tenure][];
}

function newer(old: Tenure, current: Tenure = {}): Tenure {
  const latest = (field: "began" | "resumed") => Math.max(old[field] ?? 0, current[field] ?? 0) || undefined;
  return { ...old, ...current, began: latest("began"), resumed: latest("resumed") };
}

export function withLegacyTenures(tenures: Tenures, item: LegacyItem | undefined): Tenures {
  const merged = item?.tenures?.map(([cluster, old]) => [cluster, newer(old, tenures.get(cluster))] as const);
  return merged ? new Map([...tenures, ...merged]) : tenures;
}

export const legacyRevision = (item: LegacyItem | undefined, cluster: string) => own(item?.revisions, cluster);

export async function moveIntoRoster(table: Table): Promise<void> {
  const items: Stored<LegacyItem>[] = await table.query(REVISIONS_KEY.pk);
  for (const item of items.filter(({ revisions, tenures }) => revisions ?? tenures)) {
    for (const [cluster, revision] of Object.entries(item.revisions ?? {}))
      await updateEntry(table, cluster, (entry) => (entry.revision ? undefined : { ...entry, revision }));
    for (const [cluster, old] of item.tenures ?? [])
      await updateTenures(table, item.sk.slice(TENURES_PREFIX.length), [cluster], (current) => newer(old, current));
    await table.tryWrite(remove(item));
  }
}
