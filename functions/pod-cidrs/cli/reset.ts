import { type CliContext, type Options, UsageError } from "../../../shared/sdk.ts";
import { NETWORKS, type Network } from "../ledger/network.ts";

/** A ledger that was built in another table is never used, so the function starts a new one, as after a restore. */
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
  for (const each of chosen) await table.update<Network>(each, (stored) => stored && { ...stored, tableId: "reset" });
  await resync();
  return { data: { networks }, text: `Rebuilding ${networks.join(", ")}. outboard cidrs shows when that is through.` };
}
