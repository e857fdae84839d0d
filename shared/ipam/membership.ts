import type { Table } from "../aws/table.ts";
import { NETWORKS, type Network, voided } from "./network.ts";

/** Makes adoption due again for the chosen members of every network. */
export async function requireAdoption(table: Table, chosen: (cluster: string, network: string) => boolean) {
  for (const network of await table.query<Network>(NETWORKS)) {
    const due = (current: Network | undefined) => voided(current, (cluster) => chosen(cluster, network.sk));
    if (due(network)) await table.update<Network>(network, due);
  }
}
