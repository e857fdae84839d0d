// Undoes recorded changes. The caller must know that their Node no longer needs them.
import pMap from "p-map";
import { type Ec2, instancesById, remove, type Stored, type Table } from "../../shared/sdk.ts";
import { type PodRanges, reasonToKeep } from "./ranges.ts";
import { type CheckRecord, type Holder, type Place, type RouteRecord, recordsOfCluster } from "./records.ts";
import { describe, isOurs, parseTable, type Route, tablesById } from "./tables.ts";
import { deleteRoute, setSourceDestCheck, type Vpc } from "./vpc.ts";

export async function readRoute({ ec2, signal }: Vpc, { tableId, cidr }: Place): Promise<Route | undefined> {
  const [table] = await tablesById(ec2, [tableId], signal);
  return table?.routes.get(cidr);
}

async function isCurrent(table: Table, record: Stored<Holder>): Promise<boolean> {
  return (await table.get<Holder>(record))?.version === record.version;
}

/** A record that has been rewritten meanwhile stays. */
export async function forget(table: Table, record: Stored<Holder>): Promise<void> {
  await table.tryWrite(remove(record));
}

export interface Removal {
  deleted: boolean;
  /** Why the route stays, although it still has the recorded target. */
  kept?: string | undefined;
}

/**
 * Deletes the route if it is still ours and this record's. `DeleteRoute` has no precondition, so it may yet hit a
 * route that a new holder has just made: look for one afterwards.
 */
export async function removeRoute(
  vpc: Vpc,
  record: Stored<RouteRecord>,
  ranges: PodRanges,
  taggedFor?: string,
): Promise<Removal> {
  let kept: string | undefined;
  const deleted = await deleteRoute(vpc, record, async () => {
    const [table] = await tablesById(vpc.ec2, [record.tableId], vpc.signal);
    const route = table?.routes.get(record.cidr);
    if (!table || !route || !isOurs(route, record)) return false;
    const isUntagged = taggedFor !== undefined && !table.clusters.includes(taggedFor);
    kept = isUntagged ? "the table no longer has the cluster's tag" : reasonToKeep(record, route, ranges, table.local);
    return !kept && isCurrent(vpc.table, record);
  });
  return { deleted, kept };
}

/**
 * Switches the source/destination check back on, unless the instance is gone or has come to forward other traffic.
 * EC2 may still list the routes that were just `removed`.
 */
export async function restoreCheck(vpc: Vpc, record: Stored<CheckRecord>, removed: readonly Place[]): Promise<boolean> {
  const { instanceId } = record;
  const instance = (await instancesById(vpc.ec2, [{ id: instanceId }], vpc.signal)).get(instanceId);
  if (!instance || /^(shutting-down|terminated)$/.test(instance.State?.Name ?? "")) return false;

  const tables = await describe(vpc.ec2, { Name: "vpc-id", Values: [instance.VpcId ?? ""] }, vpc.signal);
  // Every VPC has a table, so an answer without any proves nothing.
  if (tables.length === 0) throw new Error(`EC2 lists no route table of ${instance.VpcId}`);
  const own = [instanceId, ...(instance.NetworkInterfaces ?? []).map(({ NetworkInterfaceId }) => NetworkInterfaceId)];
  const forwards = tables
    .map(parseTable)
    .some(({ id, routes }) =>
      [...routes].some(
        ([cidr, { targets }]) =>
          targets.some((target) => own.includes(target)) &&
          !removed.some((place) => place.tableId === id && place.cidr === cidr),
      ),
    );
  return !forwards && setSourceDestCheck(vpc, instance, true, () => isCurrent(vpc.table, record));
}

/**
 * Deletes a destroyed cluster's routes and records, and says which routes it had to keep. Run it before the
 * cluster's claims are released, while no other Node can hold its blocks. After a failure it can be run again.
 * `recordsOfCluster` lists what it would work on. Without `ranges`, each record's own is taken.
 */
export async function removeRoutesOfCluster(table: Table, ec2: Ec2, cluster: string, ranges: PodRanges) {
  const vpc = { table, ec2 };
  const { routes, checks } = await recordsOfCluster(table, cluster);
  const options = { concurrency: 4, stopOnError: false };
  const deleted: RouteRecord[] = [];
  const kept: string[] = [];
  const removeOne = async (record: Stored<RouteRecord>) => {
    const removal = await removeRoute(vpc, record, ranges ?? (record.range ? [{ range: record.range }] : undefined));
    if (removal.deleted) deleted.push(record);
    if (removal.kept) kept.push(`kept a route in ${record.tableId}, because ${removal.kept}`);
    await forget(table, record);
  };
  await pMap(routes, removeOne, options);
  await pMap(checks, (record) => restoreCheck(vpc, record, deleted).then(() => forget(table, record)), options);
  return kept;
}
