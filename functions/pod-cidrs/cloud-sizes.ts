// With `allocator: cloud`, each Node's mask sizes come from its instance's tags.
import { ADDRESS_BITS } from "../../shared/net/cidr.ts";
import {
  again,
  ec2For,
  failed,
  formatCidr,
  instancesById,
  type Outcome,
  parseProviderId,
  terminal,
  Waiting,
} from "../../shared/sdk.ts";
import { secondsSince } from "../../shared/time.ts";
import type { PendingNode } from "./allocate.ts";
import type { NetworkContext } from "./context.ts";
import type { Cut } from "./plan.ts";

/** A new Node may not have its provider id yet. */
const YOUNG_SECONDS = 120;

/** Why a Node's sizes are not known. That matters only if no pool serves it. */
export interface Unsized {
  outcome: Outcome;
  warning?: { cause: string; fix: string };
}

/** For each Node by UID, its cuts, or why it has none now. */
export async function cloudCuts(
  context: NetworkContext,
  nodes: PendingNode[],
  defaults: Cut[],
): Promise<Map<string, Cut[] | Unsized>> {
  const ec2 = ec2For(context.cluster);
  const refOf = ({ providerId }: PendingNode) => {
    const locator = parseProviderId(providerId ?? "");
    return locator.by === "id" ? locator : undefined;
  };
  const refs = nodes.flatMap((node) => refOf(node) ?? []);
  const instances = await instancesById(ec2, refs, context.signal);
  const refused = (cause: string, fix: string) => ({ outcome: terminal(new Error(cause)), warning: { cause, fix } });

  function cutsOf(node: PendingNode): Cut[] | Unsized {
    if (!node.providerId) {
      // The provider id's arrival is a hint of its own.
      const left = YOUNG_SECONDS - secondsSince(node.created);
      const fix = "switch on cloudNodes, or give the kubelet --provider-id";
      return left > 0 ? { outcome: again(left) } : refused("it has no provider id, which allocator: cloud needs", fix);
    }
    const id = refOf(node)?.id;
    if (!id) return defaults;
    const instance = instances.get(id);
    // EC2 may not know a new instance yet.
    if (!instance) {
      const fix = "check the cluster's region and roleArn, or add a ClusterCIDR pool that selects the Node";
      return { outcome: failed(new Waiting(`EC2 in ${ec2.region} knows no instance ${id}`, { fix })) };
    }
    const cuts = defaults.map((cut) => {
      const tag = instance.Tags?.find(({ Key }) => Key === `kubernetesNodeCIDRMaskIPV${cut.range.family}`)?.Value;
      const size = /^\d{1,3}$/.test(tag?.trim() ?? "") ? Number(tag) : Number.NaN;
      return size <= ADDRESS_BITS[cut.range.family] ? { ...cut, prefix: size } : cut;
    });
    const tooLarge = cuts.find(({ range, prefix }) => prefix < range.prefix);
    if (!tooLarge) return cuts;
    const cause = `the tags of ${id} ask for a /${tooLarge.prefix}, which does not fit in ${formatCidr(tooLarge.range)}`;
    return refused(cause, `correct the tag kubernetesNodeCIDRMaskIPV${tooLarge.range.family}`);
  }

  return new Map(
    nodes.map((node) => {
      try {
        return [node.uid, cutsOf(node)];
      } catch (error) {
        return [node.uid, { outcome: failed(error) }];
      }
    }),
  );
}
