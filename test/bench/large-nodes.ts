// Nodes of about 10 KB, and an EC2 that knows their instances. moto would take minutes over thousands.
import pMap from "p-map";
import { NODES } from "../../shared/kube/resources.ts";

const instanceOf = (i: number) => ({ id: `i-${i.toString(16).padStart(17, "0")}`, ip: `172.16.${i >> 8}.${i & 255}` });

const images = Array.from({ length: 38 }, (_, i) => ({
  names: [
    `registry.example/team/service-${i}@sha256:${String(i).padStart(64, "f")}`,
    `registry.example/team/service-${i}:v1.${i}.0`,
  ],
  sizeBytes: 100_000_000 + i,
}));
const conditions = ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map((type) => ({
  type,
  status: type === "Ready" ? "True" : "False",
  reason: `KubeletHasNo${type}`,
  message: "kubelet is posting its status",
}));
const labels = {
  ...Object.fromEntries(Array.from({ length: 12 }, (_, i) => [`example.com/label-${i}`, `value-${i}`])),
  ...Object.fromEntries(
    [
      ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type", "m5.large"],
      ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone", "us-east-1a"],
      ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region", "us-east-1"],
    ].flatMap(([stable, beta, value]) => [
      [stable, value],
      [beta, value],
    ]),
  ),
  "topology.k8s.aws/zone-id": "use1-az1",
};

export function largeNode(i: number, spec = {}) {
  const { id, ip } = instanceOf(i);
  const status = { images, conditions, addresses: [{ type: "InternalIP", address: ip }] };
  return { metadata: { name: id, labels }, spec: { providerID: `aws:///us-east-1a/${id}`, ...spec }, status };
}

export function addLargeNodes(cluster, from: number, to: number) {
  const create = (i: number) => cluster.kube.create(NODES, largeNode(i));
  const numbers = Array.from({ length: to - from }, (_, i) => from + i);
  return pMap(numbers, async (i) => JSON.stringify(await create(i)).length, { concurrency: 8 });
}

function describe(id: string) {
  const { ip } = instanceOf(Number.parseInt(id.slice(2), 16));
  const addresses = `<privateIpAddressesSet><item><privateIpAddress>${ip}</privateIpAddress></item></privateIpAddressesSet>`;
  const tags = Array.from(
    { length: 30 },
    (_, i) => `<item><key>tag-${i}</key><value>${"v".repeat(60)}</value></item>`,
  ).join("");
  return `<item><instanceId>${id}</instanceId><sourceDestCheck>false</sourceDestCheck><instanceType>m5.large</instanceType><instanceState><name>running</name></instanceState>
<placement><availabilityZone>us-east-1a</availabilityZone></placement><tagSet>${tags}</tagSet>
<networkInterfaceSet><item><status>in-use</status>${addresses}</item></networkInterfaceSet></item>`;
}

/** By table id: the instance that each destination is routed to. */
export const routeTables = new Map<string, Map<string, string>>();

function describeTable(id: string) {
  const route = ([cidr, instance]) =>
    `<item><destinationCidrBlock>${cidr}</destinationCidrBlock><instanceId>${instance}</instanceId><origin>CreateRoute</origin><state>active</state></item>`;
  return `<item><routeTableId>${id}</routeTableId><routeSet>${[...routeTables.get(id)].map(route).join("")}</routeSet></item>`;
}

/** An `intercept` that answers EC2's calls, and Auto Scaling's with nothing. */
export function withEc2(call, forward) {
  if (call.service === "autoscaling")
    return {
      status: 200,
      body: `<${call.operation}Response><${call.operation}Result><AutoScalingInstances/></${call.operation}Result></${call.operation}Response>`,
    };
  if (call.service !== "ec2") return forward(call);
  const { RouteTableId, DestinationCidrBlock, InstanceId } = call.input;
  const filtered = Object.entries(call.input).flatMap(([key, id]) => (key.startsWith("Filter.1.Value.") ? [id] : []));
  const ids = Object.entries(call.input).flatMap(([key, id]) => (key.startsWith("InstanceId.") ? [id] : []));
  const content = {
    DescribeInstances: () =>
      `<reservationSet><item><instancesSet>${ids.map(describe).join("")}</instancesSet></item></reservationSet>`,
    DescribeAvailabilityZones: () =>
      "<availabilityZoneInfo><item><zoneName>us-east-1a</zoneName><zoneId>use1-az1</zoneId></item></availabilityZoneInfo>",
    DescribeRouteTables: () => `<routeTableSet>${filtered.map(describeTable).join("")}</routeTableSet>`,
    CreateRoute: () => routeTables.get(RouteTableId).set(DestinationCidrBlock, InstanceId) && "<return>true</return>",
    DescribeInstanceStatus: () => "<instanceStatusSet></instanceStatusSet>",
    DescribeInstanceTopology: () => "<instanceSet></instanceSet>",
  }[call.operation]();
  return { status: 200, body: `<${call.operation}Response>${content}</${call.operation}Response>` };
}
