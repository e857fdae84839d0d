// The little that this controller stores. Losing any of it delays a deletion, and never causes one.
import { put, remove, type Stored } from "../../shared/aws/item.ts";
import { MAX_TRANSACTION, retryConflicts } from "../../shared/aws/table.ts";
import { chunks } from "../../shared/collections.ts";
import { messageOf } from "../../shared/errors.ts";
import type { Node } from "../../shared/kube/resources.ts";
import type { Context } from "../../shared/runtime/reconciler.ts";

interface NodeRef {
  name: string;
  uid: string;
}

/** `since` is when EC2 first said that it does not know the Node's instance, in epoch milliseconds. */
export type Absence = Stored<NodeRef & { since: number }>;

const ABSENT = "absent#";
const instancePrefix = (id: string) => `instance#${id}#`;
const refOf = ({ metadata: { name, uid } }: Node): NodeRef => ({ name, uid });

export class Records {
  readonly #context: Context;
  readonly #pk: string;

  constructor(context: Context) {
    this.#context = context;
    this.#pk = `cloud-nodes#${context.cluster.name}`;
  }

  /**
   * Notes the instances of unready Nodes, the only ones that an EC2 event can affect, because the event names
   * neither Node nor cluster. A failure holds nothing up: the sweep does without.
   */
  async expectEvents(pairs: readonly { node: Node; instanceId: string }[]): Promise<void> {
    const { table, log } = this.#context;
    const keyed = pairs.map(({ node, instanceId }) => ({
      key: { pk: this.#pk, sk: instancePrefix(instanceId) + node.metadata.uid },
      node,
    }));
    for (const batch of chunks(keyed, MAX_TRANSACTION)) {
      await retryConflicts(async () => {
        const stored = await table.getMany(batch.map(({ key }) => key));
        await table.write(
          ...batch.filter((_, i) => !stored[i]).map(({ key, node }) => put(key, refOf(node), undefined)),
        );
      }).catch((error: unknown) =>
        log.warn("could not note unready Nodes; left to the sweep", { error: messageOf(error) }),
      );
    }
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
    const first = { ...refOf(node), since: Date.now() };
    const stored = await this.#context.table.update<typeof first>(key, (current) => (current ? undefined : first));
    return (stored ?? first).since;
  }

  all(): Promise<Stored<NodeRef>[]> {
    return this.#query("");
  }

  /** An item is never rewritten, so a conflict means that someone else removed this one. */
  async drop(item: Stored<NodeRef>): Promise<void> {
    await this.#context.table.tryWrite(remove(item));
  }

  #query<T = NodeRef>(prefix: string): Promise<Stored<T>[]> {
    const { table, log } = this.#context;
    return table.query<T>(this.#pk, prefix, (error) => log.warn("skipped a table item", { error: error.message }));
  }
}
