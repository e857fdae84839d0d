import { DeleteItemCommand, PutItemCommand, paginateScan } from "@aws-sdk/client-dynamodb";
import { unmarshall } from "@aws-sdk/util-dynamodb";
import pMap from "p-map";
import type { World } from "../../infra/testing/world.ts";

const TableName = "outboard";

/** Every item, in DynamoDB's own form. */
export async function dumpTable(world: World) {
  const pages = await Array.fromAsync(
    paginateScan({ client: world.dynamoDbClient }, { TableName, ConsistentRead: true }),
  );
  return pages.flatMap(({ Items }) => Items);
}

/** Every item of a real world or a simulated one, as plain values. */
export async function itemsOf(world) {
  return world.items?.() ?? (await dumpTable(world)).map((item) => unmarshall(item));
}

/** Deletes item by item, as a careless script would. */
export async function wipeTable(world: World, chosen = (_item) => true) {
  const client = world.dynamoDbClient;
  const drop = ({ pk, sk }) => client.send(new DeleteItemCommand({ TableName, Key: { pk, sk } }));
  await pMap((await dumpTable(world)).filter(chosen), drop, { concurrency: 8 });
}

export async function restoreTable(world: World, items) {
  await wipeTable(world);
  const client = world.dynamoDbClient;
  await pMap(items, (Item) => client.send(new PutItemCommand({ TableName, Item })), { concurrency: 8 });
}
