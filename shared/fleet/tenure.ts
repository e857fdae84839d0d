// A controller's tenure of a cluster is an unbroken time in which it was in charge there. Between two, something else
// may have done its job, so a controller that keeps a record of the cluster has to read it afresh.
import type { Table } from "../aws/table.ts";
import { own } from "../config/groups.ts";
import { clock } from "../time.ts";
import type { Description } from "./description.ts";
import { type Member, resolveMember } from "./members.ts";
import { type Entry, updateEntry } from "./roster.ts";

export interface Tenure {
  /** Grows whenever the controller has been off, in a dry run or disconnected there. */
  began?: number | undefined;
  /** Grows whenever a pause is lifted. */
  resumed?: number | undefined;
  /** The deployed configuration has it off, or in a dry run. */
  off?: boolean | undefined;
}

/** By cluster. One that is absent has had no break. */
export type Tenures = ReadonlyMap<string, Tenure>;

/** Later than before even if this clock is behind, and after a loss of the item even if none is kept. */
export const later = (before: number | undefined) => Math.max(clock.now(), (before ?? 0) + 1);

/** `change` gives undefined to leave a cluster's tenure as it is. */
export async function updateTenures(
  table: Table,
  controller: string,
  clusters: readonly string[],
  change: (tenure: Tenure, cluster: string) => Tenure | undefined,
): Promise<void> {
  for (const cluster of clusters) {
    await updateEntry(table, cluster, (entry) => {
      const next = change(own(entry.tenures, controller) ?? {}, cluster);
      return next && { ...entry, tenures: { ...entry.tenures, [controller]: next } };
    });
  }
}

/** Begins a new tenure of the cluster, for each controller that tracks them. */
export async function breakTenure(table: Table, controllers: readonly string[], cluster: string): Promise<void> {
  for (const controller of controllers) {
    await updateTenures(table, controller, [cluster], (tenure) => ({ ...tenure, began: later(tenure.began) }));
  }
}

/** The entry with that member. A tenure ends for each controller that is switched on or off, or has another group. */
export function withTenures(description: Description, name: string, entry: Entry, member: Member | undefined): Entry {
  const { config, tenured, region } = description;
  const listed = config.clusters.find((cluster) => cluster.name === name && !cluster.joined);
  const cluster = listed ?? (member && resolveMember(config, name, member, region));
  const tenures = { ...entry.tenures };
  for (const controller of tenured) {
    const isFleetWide = cluster && (listed || own(cluster.joined?.runs, controller) === "");
    const settings = own(cluster, controller) ?? (isFleetWide ? own(config, controller) : undefined);
    const off = (settings as { dryRun?: boolean } | undefined)?.dryRun ?? true;
    const tenure = own(tenures, controller) ?? {};
    const hasMoved = own(entry.member?.runs, controller) !== own(member?.runs, controller);
    if (hasMoved || off !== (tenure.off ?? false)) tenures[controller] = { ...tenure, off, began: later(tenure.began) };
  }
  return { ...entry, member, tenures };
}
