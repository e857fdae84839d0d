// What a controller's declaration needs to say about EC2. Nothing here loads the SDK.
import type { Tag } from "@aws-sdk/client-ec2";
import type { IamRule } from "../aws/policy.ts";

export function describing(...actions: string[]): IamRule {
  return {
    actions: actions.map((action) => `ec2:${action}`),
    resources: ["*"],
    whyWildcard: "EC2's Describe actions cannot be limited to resources",
  };
}

export function clusterTagKey(clusterId: string): string {
  return `kubernetes.io/cluster/${clusterId}`;
}

/** The ids of the clusters that a resource is tagged for. */
export function clusterTagsOf({ Tags = [] }: { Tags?: Tag[] | undefined }): string[] {
  const prefix = clusterTagKey("");
  return Tags.flatMap(({ Key = "", Value = "" }) => {
    if (Key.startsWith(prefix)) return Key.slice(prefix.length);
    return Key === "KubernetesCluster" ? Value : [];
  });
}

export function hasClusterTag(resource: { Tags?: Tag[] | undefined }, clusterId: string): boolean {
  return clusterTagsOf(resource).includes(clusterId);
}
