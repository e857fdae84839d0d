// Finds the instances of many Nodes in few calls.

import { hasClusterTag } from "../../shared/ec2/access.ts";
import { type InstanceRef, instancesWith } from "../../shared/ec2/instances.ts";
import { locate } from "../../shared/ec2/provider-id.ts";
import { type Context, ec2For, instancesById, type Node } from "../../shared/sdk.ts";
import { addressesToTry, choose, type Finding, GIVE_PROVIDER_ID } from "./match.ts";
import type { Settings } from "./settings.ts";

export interface Sought {
  node: Node;
  finding: Finding;
}

/** `knownId` gives the instance that a Node without a provider id was last matched to. */
export async function lookUp(
  context: Context<Settings>,
  nodes: readonly Node[],
  knownId: (node: Node) => string | undefined = () => undefined,
): Promise<Sought[]> {
  const refs = nodes.map(locate).filter((locator) => locator.by === "id");
  const named = nodes.filter((node) => locate(node).by === "name");
  const [byId, byName] = await Promise.all([findById(context, refs), findByName(context, named, knownId)]);
  return nodes.map((node) => {
    const locator = locate(node);
    if (locator.by === "id") return { node, finding: byId(locator) };
    if (locator.by === "name") return { node, finding: byName(node) };
    const value = JSON.stringify(node.spec?.providerID?.slice(0, 200));
    const why = `the provider id ${value} is not of the form aws:///<zone>/<instance id>`;
    return { node, finding: { is: "unclear", why, fix: `${GIVE_PROVIDER_ID}, and let the Node register again` } };
  });
}

async function findById({ cluster, signal }: Context, refs: readonly InstanceRef[]) {
  const ec2 = ec2For(cluster);
  const instances = await instancesById(ec2, refs, signal);
  return ({ id, zone }: InstanceRef): Finding => {
    try {
      const instance = instances.get(id);
      if (instance) return { is: "found", instance };
    } catch (error) {
      return { is: "error", error };
    }
    const elsewhere = zone && !zone.startsWith(ec2.region) ? `, which is said to be in ${zone}` : "";
    return { is: "missing", why: `EC2 in ${ec2.region} knows no instance ${id}${elsewhere}` };
  };
}

async function findByName(
  context: Context<Settings>,
  nodes: readonly Node[],
  knownId: (node: Node) => string | undefined,
) {
  const { cluster, signal } = context;
  const [ec2, clusterId] = [ec2For(cluster), context.settings.clusterId ?? cluster.name];
  try {
    const names = nodes.map(({ metadata }) => metadata.name);
    const byName = Map.groupBy(await instancesWith(ec2, "private-dns-name", names, signal), (i) => i.PrivateDnsName);
    const named = ({ metadata }: Node) => byName.get(metadata.name) ?? [];
    const isMatched = (node: Node) => named(node).some((instance) => hasClusterTag(instance, clusterId));
    const addresses = nodes.filter((node) => !isMatched(node)).flatMap(addressesToTry);
    const atAddresses = await instancesWith(ec2, "private-ip-address", addresses, signal);
    const byAddress = Map.groupBy(atAddresses, ({ PrivateIpAddress }) => PrivateIpAddress);
    const match = (node: Node) => {
      const others = isMatched(node) ? [] : [...new Set(addressesToTry(node))].flatMap((ip) => byAddress.get(ip) ?? []);
      return choose(node.metadata.name, [...named(node), ...others], clusterId, ec2.region);
    };

    // A terminated instance has lost its name and its addresses, so only its id can show that it has ended.
    const lostId = (node: Node) => (match(node).is === "found" ? undefined : knownId(node));
    const byId = await findById(
      context,
      nodes.flatMap((node) => lostId(node) ?? []).map((id) => ({ id })),
    );
    return (node: Node): Finding => {
      const id = lostId(node);
      return id ? byId({ id }) : match(node);
    };
  } catch (error) {
    return (): Finding => ({ is: "error", error });
  }
}

/**
 * Whether these findings show that we are asking the right account and region. A name could be a twin cluster's
 * as well as ours, so names count only where no Node has an id.
 */
export function provesPlace(sought: readonly Sought[]): boolean {
  const byId = sought.filter(({ node }) => locate(node).by === "id");
  return (byId.length > 0 ? byId : sought).some(({ finding }) => finding.is === "found");
}
