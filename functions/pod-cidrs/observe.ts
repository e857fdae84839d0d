// Looks at Nodes. Claims are always read first: only a look begun after that can prove a claim wrong.
import type { Stored } from "../../shared/aws/item.ts";
import { type Claim, ledgerKeys } from "../../shared/ipam/items.ts";
import type { Network } from "../../shared/ipam/network.ts";
import { factsOf, type NodeFacts } from "../../shared/ipam/node.ts";
import { NODES } from "../../shared/kube/resources.ts";
import type { Scope } from "./scope.ts";

export interface Observation {
  uid: string;
  /** As it was before the look. */
  claim: Stored<Claim> | undefined;
  /** Undefined if no Node has this UID. */
  node: NodeFacts | undefined;
}

export async function observeNode(scope: Scope, name: string, uid: string, claim: Observation["claim"]) {
  const node = await scope.kube.get(NODES, { name: claim?.node ?? name });
  return { uid, claim, node: node?.metadata.uid === uid ? factsOf(node) : undefined };
}

/** Every Node and every claim of the cluster. */
export async function observeCluster(scope: Scope, { epoch }: Network): Promise<Observation[]> {
  const keys = ledgerKeys(scope.network, epoch);
  const claims = await scope.table.query<Claim>(keys.pk, keys.claimsOf(scope.cluster.name));
  const byUid = new Map<string, Observation>(
    claims.map((claim) => [claim.uid, { uid: claim.uid, claim, node: undefined }]),
  );
  await scope.kube.scan(NODES, {}, (node) => {
    const { uid } = node.metadata;
    byUid.set(uid, { uid, claim: byUid.get(uid)?.claim, node: factsOf(node) });
  });
  return [...byUid.values()];
}
