import { DescribeTableCommand, DynamoDBClient, TransactionCanceledException } from "@aws-sdk/client-dynamodb";
import {
  BatchGetCommand,
  DeleteCommand,
  DynamoDBDocumentClient,
  GetCommand,
  PutCommand,
  paginateQuery,
  TransactWriteCommand,
} from "@aws-sdk/lib-dynamodb";
import pMap from "p-map";
import { chunks } from "../collections.ts";
import { runtimeMetrics } from "../telemetry/catalog.ts";
import { count } from "../telemetry/metrics.ts";
import { backoff, Cached, pause } from "../time.ts";
import { type AwsOptions, aws, errorName, withDeadlines } from "./client.ts";
import { ITEM_FORMAT, type ItemKey, put, type Stored, UnknownFormat, type Write, WriteConflict } from "./item.ts";

export const MAX_TRANSACTION = 100;
const MAX_ATTEMPTS = 12;

type Row = Record<string, unknown>;
type Permits = (first: ItemKey) => Promise<boolean>;

function connect(options: AwsOptions | undefined): DynamoDBDocumentClient {
  const client = new DynamoDBClient({ ...withDeadlines(options), maxAttempts: 5 });
  const documents = DynamoDBDocumentClient.from(client, { marshallOptions: { removeUndefinedValues: true } });
  return aws.attach(documents, { service: "DynamoDB" });
}

/** The deployment's one table. Every read is consistent and every write is conditional. */
export class Table {
  readonly #name: string;
  readonly #client: DynamoDBDocumentClient;
  readonly #id: Cached<string>;
  readonly #permits: Permits | undefined;

  constructor(name: string, options?: AwsOptions, view?: { of: Table; permits: Permits }) {
    this.#name = name;
    this.#permits = view?.permits;
    this.#client = view ? view.of.#client : connect(options);
    this.#id = view ? view.of.#id : new Cached(() => this.#readId());
  }

  /** The same table, whose writes first ask `permits`. A write that gets a no is left out, and counts as applied. */
  gated(permits: Permits): Table {
    return new Table(this.#name, undefined, { of: this, permits });
  }

  async #readId(): Promise<string> {
    const { Table } = await this.#client.send(new DescribeTableCommand({ TableName: this.#name }));
    return Table?.TableId ?? String(Table?.CreationDateTime?.getTime());
  }

  /** Tells this table from another of the same name, such as a restored backup. */
  id(maxAgeMs: number): Promise<string> {
    return this.#id.get(maxAgeMs);
  }

  async get<T>({ pk, sk }: ItemKey): Promise<Stored<T> | undefined> {
    const command = new GetCommand({ TableName: this.#name, Key: { pk, sk }, ConsistentRead: true });
    const { Item } = await this.#client.send(command);
    return Item && open<T>(Item);
  }

  /** The results match the keys by position. They may show half of a transaction. */
  async getMany<T>(keys: readonly ItemKey[]): Promise<(Stored<T> | undefined)[]> {
    const id = ({ pk, sk }: ItemKey) => JSON.stringify([pk, sk]);
    const distinct = [...new Map(keys.map(({ pk, sk }) => [id({ pk, sk }), { pk, sk }])).values()];
    const rows = await pMap(chunks(distinct, 100), (batch) => this.#batchGet(batch), { concurrency: 4 });
    const found = new Map(rows.flat().map((row) => [id(row as Row & ItemKey), open<T>(row)]));
    return keys.map((key) => found.get(id(key)));
  }

  async #batchGet(keys: Row[]): Promise<Row[]> {
    const rows: Row[] = [];
    let Keys = keys;
    for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
      const command = new BatchGetCommand({ RequestItems: { [this.#name]: { Keys, ConsistentRead: true } } });
      const { Responses, UnprocessedKeys } = await this.#client.send(command);
      rows.push(...(Responses?.[this.#name] ?? []));
      Keys = UnprocessedKeys?.[this.#name]?.Keys ?? [];
      if (Keys.length === 0) return rows;
      count(runtimeMetrics.apiThrottles, 1, { Api: "DynamoDB" });
      await pause(backoff(attempt, 20, 1000));
    }
    throw new Error(`DynamoDB left ${Keys.length} keys unread after ${MAX_ATTEMPTS} attempts`);
  }

  /**
   * A partition's items in key order, which may show half of a transaction. An item of an unknown format fails
   * the query, unless `onUnknown` takes it.
   */
  async query<T>(pk: string, prefix = "", onUnknown?: (error: UnknownFormat) => void): Promise<Stored<T>[]> {
    const items: Stored<T>[] = [];
    const query = {
      TableName: this.#name,
      KeyConditionExpression: prefix ? "pk = :pk AND begins_with(sk, :prefix)" : "pk = :pk",
      ExpressionAttributeValues: prefix ? { ":pk": pk, ":prefix": prefix } : { ":pk": pk },
      ConsistentRead: true,
    };
    for await (const page of paginateQuery({ client: this.#client }, query)) {
      for (const row of page.Items ?? []) {
        if (onUnknown && row.format !== ITEM_FORMAT) onUnknown(new UnknownFormat(row as ItemKey));
        else items.push(open<T>(row));
      }
    }
    return items;
  }

  /** Applies all of the writes or none. */
  async write(...writes: Write[]): Promise<void> {
    const actions = writes.map((write) => this.#action(write));
    const [only] = actions;
    if (!only || (this.#permits && !(await this.#permits(only.Put?.Item ?? (only.Delete?.Key as ItemKey))))) return;
    try {
      // A lone write costs half as much outside a transaction.
      if (actions.length > 1) await this.#client.send(new TransactWriteCommand({ TransactItems: actions }));
      else if (only.Put) await this.#client.send(new PutCommand(only.Put));
      else await this.#client.send(new DeleteCommand(only.Delete));
    } catch (error) {
      throw isConflict(error) ? new WriteConflict("the table changed under a write", { cause: error }) : error;
    }
  }

  /** For a write that may as well be left to whoever got there first. Says whether it applied as asked. */
  async tryWrite(...writes: Write[]): Promise<boolean> {
    try {
      await this.write(...writes);
      return true;
    } catch (error) {
      if (error instanceof WriteConflict) return false;
      throw error;
    }
  }

  /** Reads, changes and writes one item until that sticks. `change` returns undefined to leave it as it is. */
  update<T extends object>(
    key: ItemKey,
    change: (current: Stored<T> | undefined) => T | undefined | Promise<T | undefined>,
  ): Promise<Stored<T> | undefined> {
    return retryConflicts(async () => {
      const current = await this.get<T>(key);
      const fields = await change(current);
      if (!fields) return current;
      const write = put(key, fields, current);
      await this.write(write);
      return write.put;
    });
  }

  #action(write: Write) {
    const target = {
      TableName: this.#name,
      ...(write.expected === undefined
        ? { ConditionExpression: "attribute_not_exists(pk)" }
        : { ConditionExpression: "version = :version", ExpressionAttributeValues: { ":version": write.expected } }),
    };
    return "put" in write ? { Put: { ...target, Item: write.put } } : { Delete: { ...target, Key: write.remove } };
  }
}

/** Repeats a read, decide and write step for as long as it loses to other writers. */
export async function retryConflicts<T>(step: () => Promise<T>): Promise<T> {
  for (let attempt = 0; ; attempt++) {
    try {
      return await step();
    } catch (error) {
      if (!(error instanceof WriteConflict) || attempt + 1 >= MAX_ATTEMPTS) throw error;
      count(runtimeMetrics.apiRetries, 1, { Api: "DynamoDB" });
      await pause(backoff(attempt, 20, 1000));
    }
  }
}

function open<T>(row: Row): Stored<T> {
  if (row.format !== ITEM_FORMAT) throw new UnknownFormat(row as Row & ItemKey);
  return row as Stored<T>;
}

/** The SDK retries none of these. Throttling inside a transaction arrives as a cancellation too. */
function isConflict(error: unknown): boolean {
  if (!(error instanceof TransactionCanceledException)) {
    return ["ConditionalCheckFailedException", "TransactionConflictException"].includes(errorName(error));
  }
  const codes = error.CancellationReasons?.map(({ Code }) => Code ?? "None") ?? [];
  const throttled = (code: string) => code === "ThrottlingError" || code === "ProvisionedThroughputExceeded";
  if (codes.some(throttled)) count(runtimeMetrics.apiThrottles, 1, { Api: "DynamoDB" });
  return codes.every((code) => throttled(code) || /^(None|ConditionalCheckFailed|TransactionConflict)$/.test(code));
}
