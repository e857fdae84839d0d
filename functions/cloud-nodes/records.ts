// The little that this controller stores. Losing any of it delays a deletion, and never causes one.
import { isDeepStrictEqual } from "node:util";
import { MAX_TRANSACTION } from "../../shared/aws/table.ts";
import {
  type Context,
  chunks,
  ec2For,
  messageOf,
  type Node,
  put,
  remove,
  retryConflicts,
  type Stored,
} from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";

interface NodeRef {
  name: string;
  uid: string;
}

export interface Pair {
  node: Node;
  instanceId: string;
}

/** `since` is when EC2 first said that it does not know the Node's instance, in epoch milliseconds. */
export type Absence = Stored<NodeRef & { since: number }>;

/** EC2 has shown this instance for the Node. Only then can "not found" mean that it has ended. */
export interface Sighting extends NodeRef {
  instanceId: string;
  /** The account and region that were asked. */
  place: string;
}

const ABSENT = "absent#";
const SEEN = "seen#";
const instancePrefix = (id: string) => `instance#${id}#`;
const refOf = ({ metadata: { name, uid } }: Node): NodeRef => ({ name, uid });

export const partitionOf = (cluster: string) => `cloud-nodes#${cluster}`;

export function keysOfNode(cluster: string, uid: string) {
  const pk = partitionOf(cluster);
  return { seen: { pk, sk: SEEN + uid }, absent: { pk, sk: ABSENT + uid } };
}

export class Records {
  readonly #context: Context;
  readonly #pk: string;

  constructor(context: Context) {
    this.#context = context;
    this.#pk = partitionOf(context.cluster.name);
  }

  /**
   * Notes the instances of unready Nodes, the only ones that an EC2 event can affect, because the event names
   * neither Node nor cluster.
   */
  expectEvents(pairs: readonly Pair[]): Promise<void> {
    return this.#note(pairs, ({ node, instanceId }) => ({
      sk: instancePrefix(instanceId) + node.metadata.uid,
      fields: refOf(node),
    }));
  }

  /** By UID. A sighting in another account or region says nothing about this one, and is left out. */
  async sightings(nodes: readonly Node[], areAll = false): Promise<Map<string, Stored<Sighting>>> {
    const { table } = this.#context;
    const keys = nodes.map(({ metadata }) => ({ pk: this.#pk, sk: SEEN + metadata.uid }));
    // Each key that is asked for costs a read unit, which in a query buys twenty items.
    const items = await (areAll || keys.length > MAX_TRANSACTION
      ? this.#query<Sighting>(SEEN)
      : table.getMany<Sighting>(keys));
    return new Map(items.flatMap((item) => (item?.place === this.#place ? [[item.uid, item]] : [])));
  }

  noteSightings(pairs: readonly Pair[]): Promise<void> {
    return this.#note(pairs, ({ node, instanceId }) => ({
      sk: SEEN + node.metadata.uid,
      fields: { ...refOf(node), instanceId, place: this.#place },
    }));
  }

  nodesOf(instanceId: string): Promise<NodeRef[]> {
    return this.#query(instancePrefix(instanceId));
  }

  async absences(): Promise<Map<string, Absence>> {
    return new Map((await this.#query<Absence>(ABSENT)).map((absence) => [absence.uid, absence]));
  }

  /** Starts the Node's grace period, unless another invocation has. */
  async noteAbsent(node: Node): Promise<number> {
    const key = { pk: this.#pk, sk: ABSENT + node.metadata.uid };
    const first = { ...refOf(node), since: clock.now() };
    const stored = await this.#context.table.update<typeof first>(key, (current) => (current ? undefined : first));
    return (stored ?? first).since;
  }

  all(): Promise<Stored<NodeRef>[]> {
    return this.#query("");
  }

  /** A conflict means that someone else got there first. */
  async drop(item: Stored<NodeRef>): Promise<void> {
    await this.#context.table.tryWrite(remove(item));
  }

  get #place(): string {
    const { account, region } = ec2For(this.#context.cluster);
    return `${account}/${region}`;
  }

  /** A failure holds nothing up, since the next sweep notes the same again. */
  async #note(pairs: readonly Pair[], itemOf: (pair: Pair) => { sk: string; fields: object }): Promise<void> {
    const { table, log } = this.#context;
    for (const batch of chunks(pairs.map(itemOf), MAX_TRANSACTION)) {
      await retryConflicts(async () => {
        const stored = await table.getMany<object>(batch.map(({ sk }) => ({ pk: this.#pk, sk })));
        const writes = batch.flatMap(({ sk, fields }, i) =>
          isDeepStrictEqual({ ...stored[i], ...fields }, stored[i]) ? [] : put({ pk: this.#pk, sk }, fields, stored[i]),
        );
        await table.write(...writes);
      }).catch((error: unknown) =>
        log.warn("could not note instances; left to the sweep", { error: messageOf(error) }),
      );
    }
  }

  #query<T = NodeRef>(prefix: string): Promise<Stored<T>[]> {
    const { table, log } = this.#context;
    return table.query<T>(this.#pk, prefix, (error) => log.warn("skipped a table item", { error: error.message }));
  }
}
