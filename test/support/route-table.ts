import { CreateRouteCommand, CreateRouteTableCommand, DescribeVpcsCommand } from "@aws-sdk/client-ec2";
import type { TestEc2 } from "./ec2.ts";

/** A route table that already holds someone else's default route. */
export async function newRouteTable({ client, launch }: TestEc2) {
  const [nat] = await launch();
  const [{ VpcId }] = (await client.send(new DescribeVpcsCommand({}))).Vpcs;
  const { RouteTableId: id } = (await client.send(new CreateRouteTableCommand({ VpcId }))).RouteTable;
  await client.send(
    new CreateRouteCommand({ RouteTableId: id, DestinationCidrBlock: "0.0.0.0/0", InstanceId: nat.id }),
  );
  return { id };
}
