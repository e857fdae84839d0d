import { Stack } from "aws-cdk-lib";
import { CfnSecurityGroup, CfnSecurityGroupIngress, CfnVPCEndpoint } from "aws-cdk-lib/aws-ec2";
import type { CfnFunction } from "aws-cdk-lib/aws-lambda";
import { Construct } from "constructs";
import type { VpcConfig } from "../../shared/config/vpc.ts";
import { grant, type OutboardFunction } from "./function.ts";
import { acknowledge } from "./nag.ts";

const INTERFACE_ACTIONS = [
  ...["CreateNetworkInterface", "DescribeNetworkInterfaces", "DeleteNetworkInterface", "DescribeSubnets"],
  ...["AssignPrivateIpAddresses", "UnassignPrivateIpAddresses"],
];

/** Puts the functions in a VPC, where they have no way to AWS's APIs but a NAT or these endpoints. */
export function placeInVpc(parent: Construct, vpc: VpcConfig, functions: OutboardFunction[]): void {
  const scope = new Construct(parent, "Vpc");
  const { id: vpcId, subnetIds, routeTableIds } = vpc;
  const own = new CfnSecurityGroup(scope, "Functions", { vpcId, groupDescription: "Outboard functions" });
  const services = new Set(["sqs", "events", "secretsmanager", "ssm"]);

  for (const each of functions) {
    const resource = each.function.node.defaultChild as CfnFunction;
    resource.vpcConfig = { subnetIds, securityGroupIds: [own.ref, ...vpc.securityGroupIds] };
    grant(each.role, {
      actions: INTERFACE_ACTIONS.map((action) => `ec2:${action}`),
      resources: ["*"],
      whyWildcard: "Lambda requires these on every resource to attach a function to a VPC.",
    });
    // A role is assumed in order to call EC2, or to sign a token.
    if (each.calls("sts")) services.add("sts");
    if (each.calls("sts") || each.calls("ec2")) services.add("ec2");
  }
  if (!vpc.endpoints) return;

  const nameOf = (service: string) => `com.amazonaws.${Stack.of(scope).region}.${service}`;
  new CfnVPCEndpoint(scope, "dynamodb", { vpcId, serviceName: nameOf("dynamodb"), routeTableIds });
  const guard = new CfnSecurityGroup(scope, "Endpoints", { vpcId, groupDescription: "Outboard endpoints" });
  const https = { ipProtocol: "tcp", fromPort: 443, toPort: 443 };
  // Private DNS sends the whole VPC's calls to these endpoints, so shutting anyone out would break them.
  const ingress = new CfnSecurityGroupIngress(scope, "Https", { ...https, groupId: guard.ref, cidrIp: "0.0.0.0/0" });
  acknowledge(
    ingress,
    "EC23",
    "The endpoints have only private addresses, and serve the whole VPC through private DNS.",
  );
  for (const service of services) {
    const placement = { subnetIds, securityGroupIds: [guard.ref], privateDnsEnabled: true };
    new CfnVPCEndpoint(scope, service, {
      vpcId,
      serviceName: nameOf(service),
      vpcEndpointType: "Interface",
      ...placement,
    });
  }
}
