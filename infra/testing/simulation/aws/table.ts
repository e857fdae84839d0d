// DynamoDB, behind the document client. test/contract/table.test.ts holds it to DynamoDB Local's answers.
import type * as sdk from "@aws-sdk/lib-dynamodb";
import { getOrCreate } from "../../../../shared/collections.ts";
import type { Scheduler } from "../scheduler.ts";
import { awsError, notModelled, requireNone } from "./call.ts";
import { compareText, holds, type Item, type Substitutions, termsOf } from "./expressions.ts";

const MAX_ITEM_BYTES = 400 * 1024;
const MAX_PAGE_BYTES = 1024 * 1024;
const MAX_TRANSACTION_BYTES = 4 * 1024 * 1024;
const TOKEN_MS = 10 * 60_000;

type Row = Item & { pk: string; sk: string };
type Change = Substitutions & { TableName?: string; Item?: Item; Key?: Item; ConditionExpression?: string };

const invalid = (message: string) => awsError("ValidationException", message);

export class TableModel {
  /** Told of each item that is written, or removed. */
  readonly observers = new Set<(key: Row, item: Row | undefined) => void>();
  readonly #partitions = new Map<string, Map<string, Row>>();
  readonly #tokens = new Set<string>();
  readonly #scheduler: Scheduler;
  readonly #id: string;

  constructor(scheduler: Scheduler) {
    this.#scheduler = scheduler;
    this.#id = scheduler.random.uuid();
    // An expired item stays readable for a long and unknown time.
    scheduler.every(10 * 60_000, () => {
      const expired = this.items.filter(({ ttl }) => typeof ttl === "number" && ttl * 1000 < scheduler.now);
      for (const item of expired) if (scheduler.random.chance(0.25)) this.#store(item, undefined);
    });
  }

  get items(): Row[] {
    return [...this.#partitions.values()].flatMap((partition) => [...partition.values()]);
  }

  wipe(): void {
    this.#partitions.clear();
  }

  readonly operations = {
    DescribeTable: () => ({ Table: { TableId: this.#id } }),

    GetItem: ({ TableName: _, Key, ...rest }: sdk.GetCommandInput) => {
      requireConsistent(rest);
      return { Item: copy(this.#find(keyOf(Key))) };
    },

    BatchGetItem: ({ RequestItems = {} }: sdk.BatchGetCommandInput) => {
      const responses = Object.entries(RequestItems).map(([name, { Keys = [], ...rest }]) => {
        requireConsistent(rest);
        const keys = requireBatch(Keys.map(keyOf));
        return [name, keys.flatMap((key) => copy(this.#find(key)) ?? []).reverse()];
      });
      return { Responses: Object.fromEntries(responses), UnprocessedKeys: {} };
    },

    Query: (input: sdk.QueryCommandInput) => {
      const { TableName, KeyConditionExpression = "", ExclusiveStartKey: start, Limit, ...rest } = input;
      const { ExpressionAttributeNames, ExpressionAttributeValues, ...others } = rest;
      requireConsistent(others);
      const terms = termsOf(KeyConditionExpression, input);
      const pk = terms.find(({ attribute, test }) => attribute === "pk" && test === "=")?.value;
      if (typeof pk !== "string" || terms.some(({ value }) => value === "")) throw invalid("invalid key condition");
      const rows = [...(this.#partitions.get(pk)?.values() ?? [])]
        .filter((row) => terms.every((term) => term.holds(row)) && (!start || compareText(row.sk, start.sk) > 0))
        .sort((a, b) => compareText(a.sk, b.sk));
      const Items: Row[] = [];
      let bytes = 0;
      for (const row of rows) {
        bytes += sizeOf(row);
        if (Items.push(copy(row)) === Limit || bytes >= MAX_PAGE_BYTES)
          return { Items, LastEvaluatedKey: { pk, sk: row.sk } };
      }
      return { Items };
    },

    PutItem: (input: Change) => this.#writeOne(input),
    DeleteItem: (input: Change) => this.#writeOne(input),

    TransactWriteItems: ({ TransactItems = [], ClientRequestToken: token, ...rest }: sdk.TransactWriteCommandInput) => {
      requireNone(rest);
      if (token && this.#tokens.has(token)) return {};
      const writes = TransactItems.map(({ Put, Delete, ConditionCheck }) => ({
        ...this.#prepare(Put ?? Delete ?? ConditionCheck ?? notModelled("an update in a transaction")),
        onlyChecks: ConditionCheck !== undefined,
      }));
      requireBatch(writes.map(({ key }) => key));
      if (writes.reduce((sum, { bytes }) => sum + bytes, 0) > MAX_TRANSACTION_BYTES)
        throw invalid("Transaction request cannot be larger than 4 MB");
      if (writes.some(({ passes }) => !passes)) {
        const CancellationReasons = writes.map(({ passes }) => ({ Code: passes ? "None" : "ConditionalCheckFailed" }));
        throw awsError("TransactionCanceledException", "Transaction cancelled", 400, { CancellationReasons });
      }
      for (const { key, item, onlyChecks } of writes) if (!onlyChecks) this.#store(key, item);
      if (token) this.#tokens.add(token);
      if (token) this.#scheduler.after(TOKEN_MS, () => this.#tokens.delete(token));
      return {};
    },
  };

  #writeOne(change: Change) {
    const { key, item, passes } = this.#prepare(change);
    if (!passes) throw awsError("ConditionalCheckFailedException", "The conditional request failed");
    this.#store(key, item);
    return {};
  }

  #prepare(change: Change) {
    const { TableName, Item, Key, ConditionExpression: condition, ...rest } = change;
    const { ExpressionAttributeNames, ExpressionAttributeValues, ...others } = rest;
    requireNone(others);
    const key = keyOf(Item ?? Key);
    const item = copy(Item as Row | undefined, true);
    const bytes = item ? sizeOf(item) - 3 - Object.keys(item).length : 0;
    if (bytes > MAX_ITEM_BYTES) throw invalid("Item size has exceeded the maximum allowed size");
    return { key, item, bytes, passes: !condition || holds(condition, change, this.#find(key)) };
  }

  #find({ pk, sk }: Row): Row | undefined {
    return this.#partitions.get(pk)?.get(sk);
  }

  #store(key: Row, item: Row | undefined): void {
    const partition = getOrCreate(this.#partitions, key.pk, () => new Map<string, Row>());
    if (item) partition.set(key.sk, item);
    else if (partition.delete(key.sk) && partition.size === 0) this.#partitions.delete(key.pk);
    for (const observer of this.observers) observer(key, item);
  }
}

function keyOf({ pk, sk }: Item = {}): Row {
  const fits = (part: unknown, bytes: number): part is string =>
    typeof part === "string" && part !== "" && Buffer.byteLength(part) <= bytes;
  if (!fits(pk, 2048) || !fits(sk, 1024)) throw invalid("The provided key is invalid");
  return { pk, sk };
}

function requireBatch(keys: Row[]): Row[] {
  if (keys.length < 1 || keys.length > 100) throw invalid("A request takes 1 to 100 items");
  if (new Set(keys.map(({ pk, sk }) => `${pk}\0${sk}`)).size < keys.length) throw invalid("An item is named twice");
  return keys;
}

function requireConsistent({ ConsistentRead, ...others }: { ConsistentRead?: boolean | undefined }): void {
  if (!ConsistentRead) notModelled("eventually consistent reads");
  requireNone(others);
}

/** As the document client would carry it. DynamoDB does not keep the order of a map's keys, so `reorders` does not. */
function copy<T>(value: T, reorders = false): T {
  if (typeof value === "number" && !(Math.abs(value) <= Number.MAX_SAFE_INTEGER))
    throw invalid(`the number ${value} cannot be stored`);
  if (typeof value !== "object" || value === null) return value;
  if (value instanceof Uint8Array) return new Uint8Array(value) as T;
  if (Array.isArray(value)) return value.filter((each) => each !== undefined).map((each) => copy(each, reorders)) as T;
  if ((value.constructor ?? Object) !== Object && !Object.hasOwn(value, "constructor"))
    notModelled(`a ${value.constructor.name} in an item`);
  const result: Item = {};
  for (const key of reorders ? Object.keys(value).reverse() : Object.keys(value)) {
    if ((value as Item)[key] !== undefined) result[key] = copy((value as Item)[key], reorders);
  }
  return result as T;
}

/** In bytes, by DynamoDB's rules. */
export function sizeOf(value: unknown): number {
  if (typeof value === "string") return Buffer.byteLength(value);
  if (typeof value === "number") return 1 + Math.ceil(String(value).length / 2);
  if (typeof value !== "object" || value === null) return 1;
  if (value instanceof Uint8Array) return value.length;
  let bytes = 3;
  if (Array.isArray(value)) for (const each of value) bytes += 1 + sizeOf(each);
  else for (const key in value) bytes += 1 + Buffer.byteLength(key) + sizeOf((value as Item)[key]);
  return bytes;
}
