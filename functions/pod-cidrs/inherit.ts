// A new ledger is filled by adopting the clusters. One that has left cannot be asked, but its Nodes may still run.
import { Waiting } from "../../shared/sdk.ts";
import type { NetworkContext } from "./context.ts";
import { type Claim, ledgerKeys } from "./ledger/items.ts";
import { Ledger } from "./ledger/ledger.ts";
import { type Network, networkKey } from "./ledger/network.ts";
import { inTransactions } from "./ledger/transactions.ts";
import { clustersOfNetwork } from "./settings.ts";

/** Copies such clusters' claims from the earlier ledger. Any number of workers may run this at once. */
export async function inheritClaims(context: NetworkContext, { epoch }: Network, earlier: string): Promise<void> {
  const { table, network: name, clusters } = context;
  const members = clustersOfNetwork(await context.latestConfig(), name);
  const keys = ledgerKeys(name, earlier);
  const claims = await table.query<Claim>(keys.pk, keys.claimsOf());
  for (const [cluster, own] of Map.groupBy(claims, (claim) => claim.cluster)) {
    const isMember = [members, clusters].every((all) => all.some((member) => member.name === cluster));
    if (isMember && (await context.in(cluster).connection.hasJoined())) continue;
    const open = async (batch: Claim[]) => {
      const ledger = await Ledger.open(
        table,
        name,
        cluster,
        batch.map(({ uid }) => uid),
      );
      if (ledger?.network.epoch !== epoch) throw new Waiting("the network's ledger is being rebuilt");
      return { ledger };
    };
    const copy = async ({ ledger }: { ledger: Ledger }, { uid, node, cidrs, superseded, pool }: Claim) => {
      if (!ledger.claim(uid)) await ledger.set(uid, { node, cidrs, superseded, pool });
    };
    await Array.fromAsync(inTransactions(context, own, open, copy));
  }
  await table.update<Network>(networkKey(name), (network) =>
    network?.epoch === epoch && network.inherits ? { ...network, inherits: undefined } : undefined,
  );
}
