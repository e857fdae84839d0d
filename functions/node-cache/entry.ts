// The node cache: one table item for each Node. Times are epoch milliseconds.
import type { ItemKey } from "../../shared/sdk.ts";

export const PARTITIONS = "node-cache#*";

export type Reason =
  | "Cordoned"
  | "ClusterAutoscaler"
  | "Karpenter"
  | "Deleted"
  | "SpotInterruption"
  | "AutoScalingTermination"
  | "InstanceShutdown";

export type Destination = "bus" | "webhook" | "dynatrace";

/** A notice is stored before it is sent, and stays until every destination has it. */
export interface Notice {
  id: string;
  reason: Reason;
  time: number;
  /** When the Node had last been seen by then. */
  seen: number;
  owedTo: Destination[];
}

export interface Entry {
  name: string;
  uid: string;
  instanceId?: string | undefined;
  /** The last that was not empty. */
  ip?: string | undefined;
  /** The DynaKube that last listed the Node, and the last IP that it gave. */
  dynakube?: string | undefined;
  dynakubeIp?: string | undefined;
  seen: number;
  /** When it was last announced, and why. */
  marked?: number | undefined;
  reason?: Reason | undefined;
  /** When each kind of warning from AWS was last announced. */
  warned?: Partial<Record<Reason, number>> | undefined;
  /** When it was found to be deleted. The item outlives the Node, so that a late hint cannot announce it again. */
  gone?: number | undefined;
  notices: Notice[];
  /** Who is sending the notices. Others stay away until the lease ends. */
  lease?: { holder: string; until: number } | undefined;
}

export const entriesOf = (cluster: string) => `node-cache#cluster#${cluster}`;

/** A name that is used again is another Node, with its own item. */
export function entryKey(cluster: string, { name, uid }: Pick<Entry, "name" | "uid">): ItemKey {
  return { pk: entriesOf(cluster), sk: `${name}#${uid}` };
}

/** The kind of key that says: look at the Node, then send what is owed. */
export const NODE = "Node";
/** The kind of key that says: only send what is owed, which needs no answer from the cluster. */
export const NOTICE = "Notice";
