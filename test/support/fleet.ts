import { parseConfig } from "../../infra/config.ts";

/** A configuration that uses everything, with a role for each cluster but the first, in up to `accounts` accounts. */
export function fleetOf(size: number, { accounts = 240, ...more } = {}) {
  const clusters = Array.from({ length: size }, (_, i) => ({
    name: `production-workloads-${i}`,
    ...(i > 0 && {
      region: "eu-west-1",
      roleArn: `arn:aws:iam::${100000000000 + (i % accounts)}:role/outboard-remote-${i}`,
    }),
    ...(i % 2 === 1 && { eks: `eks-${i}`, events: "both" }),
    podCidrs: { clusterCidrs: "10.0.0.0/8", network: "prod", pools: true, allocator: "cloud" },
    ...(i % 2 === 0 && { cloudNodes: {} }),
    routes: {},
    nodeCache: { dynatrace: {} },
    balancer: {},
    forward: { rules: [{ apiVersion: "v1", kind: "Event", fieldSelector: "type=Warning" }] },
    drain: { lifecycleHooks: "drain", waitForReplacement: "10m" },
  }));
  const vpc = {
    id: "vpc-12345678",
    subnetIds: "subnet-12345678,subnet-87654321",
    endpoints: true,
    routeTableIds: "rtb-12345678",
  };
  const members = clusters.map(({ name }) => name);
  const sharing = { multiClusterService: { hub: members[0], members }, serviceExports: { members } };
  return parseConfig({ clusters, vpc, ...sharing, ...more }, "outboard.yaml");
}
