// The simulation's table and DynamoDB Local get the same calls, and must give the same answers.
import { CreateTableCommand } from "@aws-sdk/client-dynamodb";
import { BatchGetCommand, DynamoDBDocumentClient, QueryCommand, TransactWriteCommand } from "@aws-sdk/lib-dynamodb";
import { beforeAll, beforeEach, describe, expect, test, vi } from "vitest";
import { LOCAL_CREDENTIALS } from "../../infra/local/call.ts";
import { Account } from "../../infra/testing/simulation/aws/account.ts";
import { attaching } from "../../infra/testing/simulation/aws/client.ts";
import { Scheduler } from "../../infra/testing/simulation/scheduler.ts";
import { put, remove, WriteConflict } from "../../shared/aws/item.ts";
import { Table } from "../../shared/aws/table.ts";
import { aws } from "../../shared/ports.ts";
import { useWorld } from "../support/use-world.ts";

const TableName = "contract";
const KB = 1024;
const world = useWorld([], { shared: true });

function model() {
  const scheduler = new Scheduler(1);
  const attach = attaching(scheduler, new Account(scheduler).serve);
  const spy = vi.spyOn(aws, "attach").mockImplementation(attach);
  const table = new Table(TableName);
  spy.mockRestore();
  return { table, client: attach({}, { service: "DynamoDB" }) };
}

async function real() {
  const keys = Object.entries({ pk: "HASH", sk: "RANGE" });
  const KeySchema = keys.map(([AttributeName, KeyType]) => ({ AttributeName, KeyType }));
  const AttributeDefinitions = keys.map(([AttributeName]) => ({ AttributeName, AttributeType: "S" }));
  await world.dynamoDbClient.send(
    new CreateTableCommand({ TableName, KeySchema, AttributeDefinitions, BillingMode: "PAY_PER_REQUEST" }),
  );
  const options = { endpoint: world.dynamoDb.url, region: "us-east-1", credentials: LOCAL_CREDENTIALS };
  return { table: new Table(TableName, options), client: DynamoDBDocumentClient.from(world.dynamoDbClient) };
}

describe.each([
  ["the model", model],
  ["DynamoDB Local", real],
])("%s", (_, start) => {
  let [table, client, pk, partitions] = [undefined, undefined, "", 0];
  beforeAll(async () => {
    ({ table, client } = await start());
  });
  beforeEach(() => {
    pk = `partition#${partitions++}`;
  });

  const at = (sk: string) => ({ pk, sk });
  const add = async (sk: string, fields = {}) => {
    const write = put(at(sk), fields, undefined);
    await table.write(write);
    return write.put;
  };
  const keysOf = (items) => items.map((item) => item?.sk);
  const refusal = (call) =>
    call.then(
      () => "accepted",
      ({ name }) => name,
    );
  const query = (more) => {
    const condition = { KeyConditionExpression: "pk = :pk", ExpressionAttributeValues: { ":pk": pk } };
    return client.send(new QueryCommand({ TableName, ConsistentRead: true, ...condition, ...more }));
  };
  const transact = (TransactItems, more = {}) => client.send(new TransactWriteCommand({ TransactItems, ...more }));
  const creating = (sk) => ({ Put: { TableName, Item: at(sk), ConditionExpression: "attribute_not_exists(pk)" } });

  test("an item comes back as a copy, without what was undefined", async () => {
    const kept = { text: "", number: -1.5, no: false, nothing: null, bytes: new Uint8Array([0, 255]), empty: {} };
    const stored = await add("a", { ...kept, gone: undefined, list: [1, undefined, { a: undefined, b: [] }] });
    const read = await table.get(at("a"));
    expect(read).toStrictEqual({ ...at("a"), format: 1, version: stored.version, ...kept, list: [1, { b: [] }] });
    read.list.push(2);
    expect([(await table.get(at("a"))).list.length, await table.get(at("b"))]).toEqual([2, undefined]);
  });

  test.each([Number.NaN, Infinity, 2 ** 60])("the number %d is refused", async (number) => {
    await expect(add("a", { number })).rejects.toThrow();
    expect(await table.get(at("a"))).toBeUndefined();
  });

  test("a write applies only to the version that it names", async () => {
    const first = await add("a", { n: 1 });
    await expect(add("a")).rejects.toThrow(WriteConflict);
    const second = await table.update(at("a"), ({ n }) => ({ n: n + 1 }));
    const stale = [put(at("a"), { n: 9 }, first), remove(first)];
    for (const write of stale) expect(await table.tryWrite(write)).toBe(false);
    expect((await table.get(at("a"))).n).toBe(2);
    expect([await table.tryWrite(remove(second)), await table.tryWrite(remove(second))]).toEqual([true, false]);
    expect(await table.tryWrite(put(at("a"), {}, second))).toBe(false);
  });

  test("a transaction applies whole or not at all, and says which part failed", async () => {
    const a = await add("a");
    const { name, CancellationReasons } = await transact([creating("b"), creating("a")]).catch((error) => error);
    const codes = CancellationReasons.map(({ Code }) => Code);
    expect([name, codes]).toEqual(["TransactionCanceledException", ["None", "ConditionalCheckFailed"]]);
    expect(keysOf(await table.query(pk))).toEqual(["a"]);
    await table.write(remove(a), put(at("b"), {}, undefined));
    expect(keysOf(await table.query(pk))).toEqual(["b"]);
  });

  test("a transaction that is sent again with its token succeeds, and changes nothing", async () => {
    const send = (ClientRequestToken) => refusal(transact([creating("a"), creating("b")], { ClientRequestToken }));
    const answers = [await send("one"), await send("one"), await send("two")];
    expect(answers).toEqual(["accepted", "accepted", "TransactionCanceledException"]);
  });

  test("a request names each item once, and at most 100", async () => {
    const many = (count) => Array.from({ length: count }, (_, i) => `${i}`);
    const read = (sks) =>
      client.send(new BatchGetCommand({ RequestItems: { [TableName]: { Keys: sks.map(at), ConsistentRead: true } } }));
    for (const send of [(sks) => transact(sks.map((sk) => ({ Put: { TableName, Item: at(sk) } }))), read]) {
      const answers = [await refusal(send(many(101))), await refusal(send(["a", "a"])), await refusal(send(many(100)))];
      expect(answers).toEqual(["ValidationException", "ValidationException", "accepted"]);
    }
  });

  test("many keys are answered by position", async () => {
    await Promise.all([add("a"), add("c")]);
    expect(keysOf(await table.getMany([..."cbac"].map(at)))).toEqual(["c", undefined, "a", "c"]);
  });

  test("keys, items and transactions have their limits, in bytes", async () => {
    const sized = (sk, bytes) => put(at(sk), { text: "é".repeat(bytes / 2) }, undefined);
    const answers = [
      ...["", "é".repeat(513), "é".repeat(512)].map((sk) => () => add(sk)),
      ...[400 * KB, 399 * KB].map((bytes) => () => table.write(sized("large", bytes))),
      ...[11, 10].map((length) => () => table.write(...Array.from({ length }, (_, i) => sized(`${i}`, 390 * KB)))),
    ];
    const [no, yes] = ["ValidationException", "accepted"];
    expect(await Array.fromAsync(answers, (send) => refusal(send()))).toEqual([no, no, yes, no, yes, no, yes]);
  });

  test("a query keeps to its partition and prefix, in the order of UTF-8 bytes", async () => {
    const sorted = ["A", "a", "a#1", "a#10", "a#2", "~lease", "é", "\uff5e", "\u{1f600}"];
    for (const sk of sorted.toReversed()) await add(sk);
    await table.write(put({ pk: `${pk}#`, sk: "a#0" }, {}, undefined));
    expect(keysOf(await table.query(pk))).toEqual(sorted);
    expect([keysOf(await table.query(pk, "a#")), await table.query(pk, "b")]).toEqual([["a#1", "a#10", "a#2"], []]);
  });

  test("a page ends at its limit, and the next begins after its last key", async () => {
    for (const sk of "abc") await add(sk);
    const first = await query({ Limit: 2 });
    const second = await query({ Limit: 2, ExclusiveStartKey: first.LastEvaluatedKey });
    expect([keysOf(first.Items), first.LastEvaluatedKey]).toEqual([["a", "b"], at("b")]);
    expect([keysOf(second.Items), second.LastEvaluatedKey]).toEqual([["c"], undefined]);
  });

  test("a page ends with the item that takes it past 1 MB", async () => {
    for (const sk of "abcde") await add(sk, { text: "x".repeat(300 * KB) });
    const { Items, LastEvaluatedKey } = await query({});
    expect([keysOf(Items), LastEvaluatedKey]).toEqual([[..."abcd"], at("d")]);
    expect(keysOf(await table.query(pk))).toEqual([..."abcde"]);
  });

  test("the table keeps its id", async () => {
    expect([await table.id(0), await table.id(0)]).toSatisfy(([a, b]) => a === b && a.length > 8);
  });
});
