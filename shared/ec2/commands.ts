// The EC2 calls that the SDK offers. Only a function that makes one pays for loading this.
export {
  CreateRouteCommand as CreateRoute,
  DeleteRouteCommand as DeleteRoute,
  DescribeAvailabilityZonesCommand as DescribeAvailabilityZones,
  DescribeInstanceStatusCommand as DescribeInstanceStatus,
  DescribeInstancesCommand as DescribeInstances,
  DescribeInstanceTopologyCommand as DescribeInstanceTopology,
  DescribeNetworkInterfacesCommand as DescribeNetworkInterfaces,
  DescribeRouteTablesCommand as DescribeRouteTables,
  EC2Client,
  ModifyInstanceAttributeCommand as ModifyInstanceAttribute,
  ModifyNetworkInterfaceAttributeCommand as ModifyNetworkInterfaceAttribute,
  ReplaceRouteCommand as ReplaceRoute,
} from "@aws-sdk/client-ec2";
