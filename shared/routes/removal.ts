// Undoes recorded changes. The caller must know that their Node no longer needs them.
import { DescribeRouteTablesCommand } from "@aws-sdk/client-ec2";
import pMap from "p-map";
import { remove, type Stored } from "../aws/item.ts";
import type { Table } from "../aws/table.ts";
import type { Ec2 } from "../ec2/client.ts";
import { instancesById } from "../ec2/instances.ts";
import { type CheckRecord, type Holder, type Place, type RouteRecord, recordsOfCluster } from "./records.ts";
import { isOurs, parseTable, type Route, tablesById } from "./tables.ts";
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

/**
 * Deletes the route if it is still ours and this record's, and says whether it did. `DeleteRoute` has no
 * precondition, so it may yet hit a route that a new holder has just made: look for one afterwards.
 */
export function removeRoute(vpc: Vpc, record: Stored<RouteRecord>): Promise<boolean> {
  return deleteRoute(vpc, record, async () => {
    const route = await readRoute(vpc, record);
    return route !== undefined && isOurs(route, record) && (await isCurrent(vpc.table, record));
  });
}

/**
 * Switches the source/destination check back on, unless the instance is gone or has come to forward other traffic.
 * EC2 may still list the routes that were just `removed`.
 */
export async function restoreCheck(vpc: Vpc, record: Stored<CheckRecord>, removed: readonly Place[]): Promise<boolean> {
  const { instanceId } = record;
  const instance = (await instancesById(vpc.ec2, [instanceId], vpc.signal)).get(instanceId);
  if (!instance || /^(shutting-down|terminated)$/.test(instance.State?.Name ?? "")) return false;

  const Filters = [{ Name: "vpc-id", Values: [instance.VpcId ?? ""] }];
  const { RouteTables = [] } = await vpc.ec2.call("DescribeRouteTables", (client) =>
    client.send(new DescribeRouteTablesCommand({ Filters }), { abortSignal: vpc.signal }),
  );
  const forwards = RouteTables.map(parseTable).some(({ id, routes }) =>
    [...routes].some(
      ([cidr, { targets }]) =>
        targets.includes(instanceId) && !removed.some((place) => place.tableId === id && place.cidr === cidr),
    ),
  );
  return !forwards && setSourceDestCheck(vpc, instance, true, () => isCurrent(vpc.table, record));
}

/**
 * Deletes a destroyed cluster's routes and records, and returns the routes that it deleted. Run it before the
 * cluster's claims are released, while no other Node can hold its blocks. After a failure it can be run again.
 * `recordsOfCluster` lists what it would work on.
 */
export async function removeRoutesOfCluster(table: Table, ec2: Ec2, cluster: string): Promise<RouteRecord[]> {
  const vpc = { table, ec2 };
  const { routes, checks } = await recordsOfCluster(table, cluster);
  const options = { concurrency: 4, stopOnError: false };
  const deleted: RouteRecord[] = [];
  const removeOne = async (record: Stored<RouteRecord>) => {
    if (await removeRoute(vpc, record)) deleted.push(record);
    await forget(table, record);
  };
  await pMap(routes, removeOne, options);
  await pMap(checks, (record) => restoreCheck(vpc, record, deleted).then(() => forget(table, record)), options);
  return deleted;
}
