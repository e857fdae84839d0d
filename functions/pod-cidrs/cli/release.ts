// Frees the blocks of a cluster that is destroyed.
import type { CliContext, Step } from "../../../shared/sdk.ts";
import { plural } from "../../../shared/text.ts";
import { type Claim, ledgerKeys } from "../ledger/items.ts";
import { Ledger } from "../ledger/ledger.ts";
import { memberOf, NETWORKS, type Network } from "../ledger/network.ts";
import { inTransactions } from "../ledger/transactions.ts";
import { clustersOfNetwork } from "../settings.ts";

export async function releaseSteps({ table }: CliContext, cluster: string): Promise<Step[]> {
  const steps: Step[] = [];
  for (const network of await table.query<Network>(NETWORKS)) {
    if (network.inherits) throw new Error(`the ledger of ${network.sk} is being rebuilt; try again`);
    const keys = ledgerKeys(network.sk, network.epoch);
    const claims = () => table.query<Claim>(keys.pk, keys.claimsOf(cluster));
    const open = async (batch: Claim[]) => {
      const ledger = await Ledger.open(
        table,
        network.sk,
        cluster,
        batch.map(({ uid }) => uid),
      );
      if (!ledger) throw new Error(`the ledger of ${network.sk} is being rebuilt; try again`);
      return { ledger };
    };
    const run = async () => {
      await Array.fromAsync(
        inTransactions({ table, network: network.sk }, await claims(), open, ({ ledger }, { uid }) =>
          ledger.set(uid, undefined),
        ),
      );
      await table.update<Network>(network, (now) => {
        const others = Object.entries(now?.members ?? {}).filter(([name]) => name !== cluster);
        return now && { ...now, members: Object.fromEntries(others) };
      });
    };
    const held = (await claims()).length;
    // Whatever was built on the blocks goes before they are free to be used elsewhere.
    if (held > 0 || memberOf(network, cluster))
      steps.push({ what: `release ${plural(held, "claim")} in network ${network.sk}`, run, last: true });
  }
  return steps;
}

/** Whether the new name is adopted in every network where the old one has claims that matter. */
export async function isCarriedOn({ table, config }: CliContext, cluster: string, successor: string): Promise<boolean> {
  for (const network of await table.query<Network>(NETWORKS)) {
    const keys = ledgerKeys(network.sk, network.epoch);
    const isShared = clustersOfNetwork(config, network.sk).length > 0;
    const hasClaims = (await table.query(keys.pk, keys.claimsOf(cluster))).length > 0;
    if (isShared && hasClaims && memberOf(network, successor)?.state !== "adopted") return false;
  }
  return true;
}
