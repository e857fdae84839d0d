import { UsageError } from "../../../shared/errors.ts";
import type { Options } from "../../../shared/sdk/cli.ts";
import type { CliContext } from "../../../shared/sdk.ts";
import { discarded, NETWORKS, type Network } from "../ledger/network.ts";

export async function resetLedger({ table, confirm, resync }: CliContext, { network, yes }: Options) {
  const all = await table.query<Network>(NETWORKS);
  const chosen = all.filter(({ sk }) => (network ?? sk) === sk);
  if (chosen.length === 0) {
    const known = all.map(({ sk }) => sk).join(", ") || "none";
    throw new UsageError(
      `there is no ledger${network ? ` of ${JSON.stringify(network)}` : ""}; the networks are: ${known}`,
    );
  }
  const networks = chosen.map(({ sk }) => sk);
  const cost =
    "No Node changes its CIDR. A network allocates nothing until each of its connected clusters has answered.";
  if (!yes) await confirm(`This rebuilds the ledger of ${networks.join(", ")}. ${cost}`);
  for (const each of chosen) await table.update<Network>(each, (stored) => stored && discarded(stored));
  await resync();
  return { data: { networks }, text: `Rebuilding ${networks.join(", ")}. outboard cidrs shows when that is through.` };
}
