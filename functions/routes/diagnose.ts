// Asks EC2, with dry runs, whether the conditions on the right to change an attribute hold as they are meant to.
// Only EC2 knows how it spells an attribute in a condition.

import { hasEc2Code } from "../../shared/ec2/client.ts";
import { pathOf } from "../../shared/kube/resources.ts";
import { type Ec2, type Finding, instanceIdOf, instancesById, NODES, type Node } from "../../shared/sdk.ts";
import type { RoutesContext } from "./context.ts";
import { isRunning } from "./decide.ts";
import { primaryInterface } from "./vpc.ts";

const NODES_TO_TRY = 20;

export async function diagnose({ kube, ec2, signal, cluster }: RoutesContext): Promise<Finding[]> {
  const { items } = await kube.request<{ items: Node[] }>({
    method: "GET",
    path: pathOf(NODES),
    query: { limit: NODES_TO_TRY },
  });
  const ids = items.flatMap((node) => instanceIdOf(node) ?? []);
  const instances = await instancesById(
    ec2,
    ids.map((id) => ({ id })),
    signal,
  );
  const instance = ids.flatMap((id) => instances.get(id) ?? []).find(isRunning);
  if (!instance) return [];

  // Each value is the one that the instance has, so that nothing would change even without the dry run.
  const { InstanceId, SourceDestCheck: checks = true, EbsOptimized = false } = instance;
  const NetworkInterfaceId = primaryInterface(instance);
  const change = { SourceDestCheck: { Value: checks }, DryRun: true };
  const needed = {
    ModifyInstanceAttribute: await isAllowed(ec2, "ModifyInstanceAttribute", { InstanceId, ...change }),
    ModifyNetworkInterfaceAttribute:
      !NetworkInterfaceId ||
      (await isAllowed(ec2, "ModifyNetworkInterfaceAttribute", { NetworkInterfaceId, ...change })),
  };
  const role = cluster.roleArn ?? "the routes function's role";
  const findings = Object.entries(needed)
    .filter(([, allowed]) => !allowed)
    .map(([action]) => ({
      check: "iam",
      problem: `${role} may not switch the source/destination check of ${InstanceId} with ${action}, so Nodes get no routes`,
      fix: `look for a service control policy or a permissions boundary; without one, allow the role ec2:${action} with no condition, and report this`,
    }));
  if (
    await isAllowed(ec2, "ModifyInstanceAttribute", { InstanceId, EbsOptimized: { Value: EbsOptimized }, DryRun: true })
  ) {
    findings.push({
      check: "iam",
      problem: `${role} may change other attributes of ${InstanceId} than its source/destination check`,
      fix: "deploy this version wherever the role is made, and remove any wider policy from it",
    });
  }
  return findings;
}

async function isAllowed(
  ec2: Ec2,
  ...call: Parameters<typeof ec2.call<"ModifyInstanceAttribute" | "ModifyNetworkInterfaceAttribute">>
) {
  try {
    await ec2.call(...call);
    return true;
  } catch (error) {
    if (!hasEc2Code(error, "DryRunOperation", "UnauthorizedOperation")) throw error;
    return hasEc2Code(error, "DryRunOperation");
  }
}
