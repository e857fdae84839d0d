// Puts the functions in a VPC, where they have no way to AWS's APIs but a NAT or endpoints.
import { Annotations, Fn, Stack } from "aws-cdk-lib";
import * as ec2 from "aws-cdk-lib/aws-ec2";
import type { CfnFunction } from "aws-cdk-lib/aws-lambda";
import { Construct, type IDependable } from "constructs";
import { GATEWAY_SERVICES, type VpcConfig } from "../../shared/config/vpc.ts";
import { UsageError } from "../../shared/errors.ts";
import { grant, type OutboardFunction } from "./function.ts";
import { acknowledge } from "./nag.ts";

export interface NetworkProps {
  /** Puts the functions in this VPC. It takes the place of the configuration's `vpc`. */
  vpc?: ec2.IVpc;
  /** The default is the VPC's private subnets. */
  vpcSubnets?: ec2.SubnetSelection;
  /** Besides the group that the functions get of their own. */
  securityGroups?: ec2.ISecurityGroup[];
  /** The VPC endpoints to create: `true` for every service that a function calls, or a list such as `["sqs"]`. */
  vpcEndpoints?: boolean | readonly string[];
}

export interface Placement extends VpcConfig {
  /** An interface endpoint takes one subnet in each zone. */
  endpointSubnetIds: string[];
  /** The subnets' routes. */
  connectivity?: IDependable;
}

const INTERFACE_ACTIONS = [
  ...["CreateNetworkInterface", "DescribeNetworkInterfaces", "DeleteNetworkInterface", "DescribeSubnets"],
  ...["AssignPrivateIpAddresses", "UnassignPrivateIpAddresses"],
];

/** By IAM prefix, the endpoints that have another name. */
const ENDPOINT_NAMES = new Map([
  ["cloudwatch", "monitoring"],
  ["ecr", "ecr.api"],
  ["firehose", "kinesis-firehose"],
  ["kinesis", "kinesis-streams"],
  ["ses", "email"],
  ["tag", "tagging"],
]);
/** These are served from one region, and `*` names no service. */
const WITHOUT_ENDPOINT = ["iam", "route53", "cloudfront", "organizations", "*"];

export function placementOf(props: NetworkProps, configured: VpcConfig | undefined): Placement | undefined {
  const { vpc, vpcSubnets, securityGroups, vpcEndpoints } = props;
  if (!vpc) {
    const [stray] = Object.entries({ vpcSubnets, securityGroups, vpcEndpoints }).find(([, given]) => given) ?? [];
    if (stray) throw new UsageError(`${stray} needs the property vpc as well`);
    return configured && { ...configured, endpointSubnetIds: configured.subnetIds };
  }
  if (configured) throw new UsageError("vpc is both a property and a key of the configuration; keep one");
  const { subnets, subnetIds, internetConnectivityEstablished, isPendingLookup } = vpc.selectSubnets(vpcSubnets);
  if (subnetIds.length === 0 && !isPendingLookup) throw new UsageError("vpcSubnets selects no subnet");
  const endpoints = typeof vpcEndpoints === "object" ? [...vpcEndpoints] : (vpcEndpoints ?? false);
  const oneInEachZone = () => new Map(subnets.toReversed().map((each) => [each.availabilityZone, each.subnetId]));
  return {
    id: vpc.vpcId,
    subnetIds,
    securityGroupIds: securityGroups?.map(({ securityGroupId }) => securityGroupId) ?? [],
    endpoints,
    // An imported subnet may know neither its route table nor its zone, so those are asked only for endpoints.
    routeTableIds: endpoints ? [...new Set(subnets.flatMap(({ routeTable }) => routeTable.routeTableId ?? []))] : [],
    endpointSubnetIds: endpoints ? [...oneInEachZone().values()].reverse() : [],
    connectivity: internetConnectivityEstablished,
  };
}

export function placeInVpc(parent: Construct, vpc: Placement, functions: OutboardFunction[]): ec2.Connections {
  const scope = new Construct(parent, "Vpc");
  const own = new ec2.CfnSecurityGroup(scope, "Functions", { vpcId: vpc.id, groupDescription: "Outboard functions" });
  const endpoints = vpc.endpoints ? addEndpoints(scope, vpc, functions) : [];
  // A list that is a token has to stay one.
  const isOneToken = vpc.securityGroupIds.some((id) => id.startsWith("#{Token["));
  const securityGroupIds = isOneToken
    ? Fn.split(",", `${own.ref},${Fn.join(",", vpc.securityGroupIds)}`)
    : [own.ref, ...vpc.securityGroupIds];

  for (const each of functions) {
    const resource = each.function.node.defaultChild as CfnFunction;
    resource.vpcConfig = { subnetIds: vpc.subnetIds, securityGroupIds };
    // Its schedule starts it at once, and its first call should have a way out.
    resource.node.addDependency(...endpoints, ...(vpc.connectivity ? [vpc.connectivity] : []));
    grant(each.role, {
      actions: INTERFACE_ACTIONS.map((action) => `ec2:${action}`),
      resources: ["*"],
      // Lambda puts this key on every call that the function's code makes, and not on its own.
      conditions: { Null: { "lambda:SourceFunctionArn": "true" } },
      whyWildcard: "Lambda requires these on every resource to attach a function to a VPC.",
    });
  }
  const group = ec2.SecurityGroup.fromSecurityGroupId(scope, "Group", own.attrGroupId, { allowAllOutbound: true });
  return new ec2.Connections({ securityGroups: [group] });
}

function addEndpoints(scope: Construct, vpc: Placement, functions: OutboardFunction[]): Construct[] {
  const { id: vpcId, routeTableIds, endpointSubnetIds: subnetIds } = vpc;
  const services = servicesFor(scope, vpc, functions);
  const nameOf = (service: string) => `com.amazonaws.${Stack.of(scope).region}.${service}`;
  let guard: ec2.CfnSecurityGroup | undefined;
  return services.map((service) => {
    const serviceName = nameOf(service);
    if (GATEWAY_SERVICES.includes(service)) {
      if (routeTableIds.length > 0)
        return new ec2.CfnVPCEndpoint(scope, service, { vpcId, serviceName, routeTableIds });
      throw new UsageError(`the endpoint for ${service} needs the subnets' route tables; import the VPC with them`);
    }
    guard ??= addGuard(scope, vpcId);
    const placement = { subnetIds, securityGroupIds: [guard.ref], privateDnsEnabled: true };
    return new ec2.CfnVPCEndpoint(scope, service, { vpcId, serviceName, vpcEndpointType: "Interface", ...placement });
  });
}

function servicesFor(scope: Construct, { endpoints }: Placement, functions: OutboardFunction[]): string[] {
  const prefixes = [...new Set(functions.flatMap(({ services }) => [...services]))];
  const called = prefixes
    .filter((each) => !WITHOUT_ENDPOINT.includes(each))
    .map((each) => ENDPOINT_NAMES.get(each) ?? each);
  const wanted = Array.isArray(endpoints) ? [...new Set(endpoints)] : called;
  const others = [...called, ...prefixes.filter((each) => WITHOUT_ENDPOINT.includes(each))].filter(
    (service) => !wanted.includes(service),
  );
  const unused = wanted.filter((service) => !called.includes(service));
  const notes = Annotations.of(scope);
  if (others.length > 0)
    notes.addInfoV2(
      "outboard:otherServices",
      `The VPC needs its own way to ${others.join(", ")}: an endpoint or a NAT.`,
    );
  if (unused.length > 0) {
    const message = `No controller declares a call to ${unused.join(", ")}. The functions call ${called.join(", ")}.`;
    notes.addWarningV2("outboard:unusedEndpoint", message);
  }
  return wanted;
}

function addGuard(scope: Construct, vpcId: string): ec2.CfnSecurityGroup {
  const guard = new ec2.CfnSecurityGroup(scope, "Endpoints", { vpcId, groupDescription: "Outboard endpoints" });
  const https = { ipProtocol: "tcp", fromPort: 443, toPort: 443 };
  // Private DNS sends the whole VPC's calls to these endpoints, so shutting anyone out would break them.
  const ingress = new ec2.CfnSecurityGroupIngress(scope, "Https", {
    ...https,
    groupId: guard.ref,
    cidrIp: "0.0.0.0/0",
  });
  acknowledge(
    ingress,
    "EC23",
    "The endpoints have only private addresses, and serve the whole VPC through private DNS.",
  );
  return guard;
}
