// Makes the bitmap equal to the claims. The allocator never breaks that, but a hand in the table can.
import { type FleetContext, formatCidr, put, remove, type Stored } from "../../shared/sdk.ts";
import { pause } from "../../shared/time.ts";
import { pathTo, ROOTS, type StoredBits } from "./ledger/bits.ts";
import { type Claim, ledgerKeys } from "./ledger/items.ts";
import { type Network, networkKey, voided } from "./ledger/network.ts";
import { bitsUnder, type Snapshot, wrongItems } from "./ledger/snapshot.ts";

/** A transaction that the snapshot saw half of has long finished by then. */
const IN_FLIGHT_MS = 1000;

/**
 * Returns how many items it repaired. The claims are read again after the bits, and each write is on the version in the
 * snapshot. Every change to a claim rewrites its bits, so a write that succeeds has missed no claim.
 */
export async function repair(fleet: FleetContext, network: Stored<Network>, snapshot: Snapshot): Promise<number> {
  const { table, signal } = fleet;
  const actual = new Map(snapshot.bits);
  // Without its roots the ledger is rebuilt, not repaired.
  if (!ROOTS.every((root) => actual.has(formatCidr(root)))) return 0;
  if (wrongItems(actual, await bitsUnder(snapshot.claims)).length === 0) return 0;
  await pause(IN_FLIGHT_MS, signal);
  const keys = ledgerKeys(network.sk, network.epoch);
  const expected = await bitsUnder(await table.query<Claim>(keys.pk, keys.claimsOf()));

  let repaired = 0;
  for (const wrong of wrongItems(actual, expected)) {
    signal.throwIfAborted();
    const current = await table.get<Network>(networkKey(network.sk));
    if (current?.epoch !== network.epoch) break;
    // With its ancestors, which are what shows that an absent item has not come and gone meanwhile.
    const path = pathTo({ ...wrong, prefix: wrong.prefix + 1 });
    const writes = path.map((item) => {
      const [bits, before] = [expected.get(formatCidr(item)), actual.get(formatCidr(item))];
      return bits ? put(keys.bits(item), bits, before) : remove({ ...keys.bits(item), version: before?.version });
    });
    // Whoever damaged the bits may have removed claims too, so nothing is allocated until the clusters are read again.
    if (!(await table.tryWrite(...writes, put(current, voided(current, () => true) ?? current, current)))) continue;
    repaired++;
    for (const [i, item] of path.entries()) {
      const write = writes[i];
      if (write && "put" in write) actual.set(formatCidr(item), write.put as Stored<StoredBits>);
      else actual.delete(formatCidr(item));
    }
  }
  return repaired;
}
