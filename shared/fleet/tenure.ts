// A controller's tenure of a cluster is an unbroken time in which it was in charge there. Between two, something else
// may have done its job, so a controller that keeps a record of the cluster has to read it afresh.
import type { Table } from "../aws/table.ts";
import { clock } from "../time.ts";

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

export interface StoredTenures {
  tenures: [cluster: string, tenure: Tenure][];
}

/** In the partition that functions read anyway, and after the pauses, so that whoever sees one lifted sees this too. */
export const tenureKey = (controller: string) => ({ pk: "control", sk: `tenure#${controller}` });

/** Later than before even if this clock is behind, and after a loss of the item even if none is kept. */
export const later = (before: number | undefined) => Math.max(clock.now(), (before ?? 0) + 1);

/** `change` gives undefined to leave a cluster's tenure as it is. */
export async function updateTenures(
  table: Table,
  controller: string,
  clusters: readonly string[],
  change: (tenure: Tenure, cluster: string) => Tenure | undefined,
): Promise<void> {
  await table.update<StoredTenures>(tenureKey(controller), (item) => {
    const tenures = new Map(item?.tenures);
    const changed = clusters.flatMap((cluster) => {
      const next = change(tenures.get(cluster) ?? {}, cluster);
      return next ? [[cluster, next] as const] : [];
    });
    return changed.length > 0 ? { tenures: [...new Map([...tenures, ...changed])] } : undefined;
  });
}

/** Begins a new tenure of the cluster, for each controller that tracks them. */
export async function breakTenure(table: Table, controllers: readonly string[], cluster: string): Promise<void> {
  for (const controller of controllers) {
    await updateTenures(table, controller, [cluster], (tenure) => ({ ...tenure, began: later(tenure.began) }));
  }
}
