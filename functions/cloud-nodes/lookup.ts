// Finds the instances of many Nodes in few calls.
import { clusterIdOf, clusterTagKey, hasClusterTag } from "../../shared/ec2/access.ts";
import { type Ec2, Ec2Error, ec2For } from "../../shared/ec2/client.ts";
import { type Instance, instancesById, instancesByName } from "../../shared/ec2/instances.ts";
import { type Locator, locate } from "../../shared/ec2/provider-id.ts";
import type { Node } from "../../shared/kube/resources.ts";
import type { Context } from "../../shared/runtime/reconciler.ts";

export type Finding =
  | { is: "found"; instance: Instance }
  /** EC2 answered, and has no such instance. */
  | { is: "missing"; why: string }
  /** No instance fits, but there is no telling that it is gone. */
  | { is: "unclear"; why: string }
  | { is: "error"; error: unknown };

export interface Sought {
  node: Node;
  finding: Finding;
}

export async function lookUp({ cluster, signal }: Context, nodes: readonly Node[]): Promise<Sought[]> {
  const ec2 = ec2For(cluster);
  const locators = nodes.map(locate);
  const withIds = locators.filter((locator) => locator.by === "id");
  const names = locators.flatMap((locator) => (locator.by === "name" ? locator.name : []));
  const [byZone, [byName]] = await Promise.all([
    lookUpByZone(ec2, withIds, signal),
    Promise.allSettled([instancesByName(ec2, names, signal)]),
  ]);

  function find(node: Node): Finding {
    const locator = locate(node);
    if (locator.by === "id") {
      const byId = byZone.get(locator.zone);
      if (byId?.status !== "fulfilled") return { is: "error", error: byId?.reason };
      return withId(locator, byId.value.get(locator.id), ec2.region);
    }
    if (locator.by === "name") {
      if (byName.status === "rejected") return { is: "error", error: byName.reason };
      return withName(locator.name, byName.value.get(locator.name) ?? [], clusterIdOf(cluster), ec2.region);
    }
    const value = JSON.stringify(node.spec?.providerID?.slice(0, 200));
    return { is: "unclear", why: `the provider id ${value} is not of the form aws:///<zone>/<instance id>` };
  }
  return nodes.map((node) => ({ node, finding: find(node) }));
}

/**
 * While a zone is out, EC2 fails every call that names an instance in it. That is just when the other zones' Nodes
 * must not wait, so a lookup that fails is repeated for each zone.
 */
async function lookUpByZone(ec2: Ec2, locators: (Locator & { by: "id" })[], signal: AbortSignal) {
  const ask = (some: typeof locators) =>
    instancesById(
      ec2,
      some.map(({ id }) => id),
      signal,
    );
  const zones = Map.groupBy(locators, ({ zone }) => zone);
  const [whole] = await Promise.allSettled([ask(locators)]);
  const splits = whole.status === "rejected" && whole.reason instanceof Ec2Error && zones.size > 1;
  const answers = splits ? await Promise.allSettled([...zones.values()].map(ask)) : [];
  return new Map([...zones.keys()].map((zone, i) => [zone, answers[i] ?? whole]));
}

function withId({ id, zone }: Locator & { by: "id" }, instance: Instance | undefined, region: string): Finding {
  if (instance) return { is: "found", instance };
  if (zone && !zone.startsWith(region)) {
    return { is: "unclear", why: `instance ${id} is in ${zone}, but the cluster's region is ${region}` };
  }
  return { is: "missing", why: `EC2 in ${region} knows no instance ${id}` };
}

function withName(name: string, instances: Instance[], clusterId: string, region: string): Finding {
  const [instance, ...others] = instances.filter((each) => hasClusterTag(each, clusterId));
  if (others.length > 0) return { is: "unclear", why: `several of the cluster's instances are named ${name}` };
  if (instance) return { is: "found", instance };
  // A forgotten tag or a wrong `clusterId` must not cost a Node.
  if (instances[0]) {
    return { is: "unclear", why: `instance ${instances[0].InstanceId} lacks the tag ${clusterTagKey(clusterId)}` };
  }
  return { is: "missing", why: `EC2 in ${region} knows no instance with the private DNS name ${name}` };
}

/**
 * Whether these findings show that we are asking the right account and region. A name could be a twin cluster's
 * as well as ours, so names count only where no Node has an id.
 */
export function provesPlace(sought: readonly Sought[]): boolean {
  const byId = sought.filter(({ node }) => locate(node).by === "id");
  return (byId.length > 0 ? byId : sought).some(({ finding }) => finding.is === "found");
}
