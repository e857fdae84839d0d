// With `allocator: cloud`, each Node's mask sizes come from its instance's tags.
import { ec2For } from "../../shared/ec2/client.ts";
import { instancesById } from "../../shared/ec2/instances.ts";
import { parseProviderId } from "../../shared/ec2/provider-id.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { ADDRESS_BITS, formatCidr } from "../../shared/net/cidr.ts";
import { again, done, type Outcome, terminal } from "../../shared/runtime/outcome.ts";
import type { Wanting } from "./allocate.ts";
import type { Cut } from "./plan.ts";
import { eventSource, type Scope } from "./scope.ts";

/** For each Node by UID, its cuts, or why it gets none now. */
export async function cloudCuts(
  scope: Scope,
  nodes: Wanting[],
  defaults: Cut[],
): Promise<Map<string, Cut[] | Outcome>> {
  const idOf = ({ providerId }: Wanting) => {
    const locator = parseProviderId(providerId ?? "");
    return locator.by === "id" ? locator.id : undefined;
  };
  const ids = nodes.flatMap((node) => idOf(node) ?? []);
  const instances = await instancesById(ec2For(scope.cluster), ids, scope.signal);

  async function cutsOf(node: Wanting): Promise<Cut[] | Outcome> {
    // The provider id's arrival is a hint of its own.
    if (!node.providerId) return done;
    const id = idOf(node);
    if (!id) return defaults;
    const instance = instances.get(id);
    // EC2 may not know a new instance yet.
    if (!instance) return again();
    const cuts = defaults.map((cut) => {
      const tag = instance.Tags?.find(({ Key }) => Key === `kubernetesNodeCIDRMaskIPV${cut.range.family}`)?.Value;
      const size = /^\d{1,3}$/.test(tag?.trim() ?? "") ? Number(tag) : Number.NaN;
      return size <= ADDRESS_BITS[cut.range.family] ? { ...cut, prefix: size } : cut;
    });
    const tooLarge = cuts.find(({ range, prefix }) => prefix < range.prefix);
    if (!tooLarge) return cuts;
    const message = `The tags of ${id} ask for a /${tooLarge.prefix}, which does not fit in ${formatCidr(tooLarge.range)}`;
    await scope.record(NODES, node, {
      source: eventSource(scope),
      type: "Warning",
      reason: "CIDRAssignmentFailed",
      message,
    });
    return terminal(new Error(message));
  }

  return new Map(await Promise.all(nodes.map(async (node) => [node.uid, await cutsOf(node)] as const)));
}
