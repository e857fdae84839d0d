// The changes that we make in a VPC, each at EC2's pace.
import {
  CreateRouteCommand,
  DeleteRouteCommand,
  type EC2Client,
  ModifyInstanceAttributeCommand,
  ModifyNetworkInterfaceAttributeCommand,
  ReplaceRouteCommand,
} from "@aws-sdk/client-ec2";
import type { Table } from "../aws/table.ts";
import { type Ec2, hasEc2Code } from "../ec2/client.ts";
import type { Instance } from "../ec2/instances.ts";
import { takeTurn } from "./pace.ts";
import type { Place } from "./records.ts";

export interface Vpc {
  ec2: Ec2;
  table: Table;
  signal?: AbortSignal;
  /** Throws to stop a change whose turn has come. */
  mayGoOn?(): Promise<void>;
}

/** Runs once the turn has come, so that what it checks or records is fresh. False calls the change off. */
type LastStep = () => Promise<boolean>;

export function primaryInterface({ NetworkInterfaces = [] }: Instance): string | undefined {
  return NetworkInterfaces.find(({ Attachment }) => Attachment?.DeviceIndex === 0 && !Attachment.NetworkCardIndex)
    ?.NetworkInterfaceId;
}

/** EC2 refuses an instance id where there is more than one interface. */
function interfaceToName(instance: Instance): string | undefined {
  return (instance.NetworkInterfaces?.length ?? 0) > 1 ? primaryInterface(instance) : undefined;
}

function addressOf({ tableId: RouteTableId, cidr }: Place) {
  return {
    RouteTableId,
    ...(cidr.includes(":") ? { DestinationIpv6CidrBlock: cidr } : { DestinationCidrBlock: cidr }),
  };
}

async function change(vpc: Vpc, action: string, lastStep: LastStep, send: (client: EC2Client) => Promise<unknown>) {
  await takeTurn(vpc.table, vpc.ec2, action, vpc.signal);
  await vpc.mayGoOn?.();
  if (!(await lastStep())) return false;
  await vpc.ec2.call(action, send);
  return true;
}

export function pointRoute(
  vpc: Vpc,
  action: "CreateRoute" | "ReplaceRoute",
  place: Place,
  instance: Instance,
  lastStep: LastStep,
): Promise<boolean> {
  const NetworkInterfaceId = interfaceToName(instance);
  const target = NetworkInterfaceId ? { NetworkInterfaceId } : { InstanceId: instance.InstanceId };
  const input = { ...addressOf(place), ...target };
  return change(vpc, action, lastStep, (client) =>
    action === "CreateRoute" ? client.send(new CreateRouteCommand(input)) : client.send(new ReplaceRouteCommand(input)),
  );
}

export async function deleteRoute(vpc: Vpc, place: Place, lastStep: LastStep): Promise<boolean> {
  try {
    return await change(vpc, "DeleteRoute", lastStep, (client) =>
      client.send(new DeleteRouteCommand(addressOf(place))),
    );
  } catch (error) {
    // The SDK's second try gets this after a lost reply.
    if (hasEc2Code(error, "InvalidRoute.NotFound", "InvalidRouteTableID.NotFound")) return true;
    throw error;
  }
}

export function setSourceDestCheck(vpc: Vpc, instance: Instance, Value: boolean, lastStep: LastStep): Promise<boolean> {
  const [{ InstanceId }, NetworkInterfaceId, SourceDestCheck] = [instance, interfaceToName(instance), { Value }];
  return NetworkInterfaceId
    ? change(vpc, "ModifyNetworkInterfaceAttribute", lastStep, (client) =>
        client.send(new ModifyNetworkInterfaceAttributeCommand({ NetworkInterfaceId, SourceDestCheck })),
      )
    : change(vpc, "ModifyInstanceAttribute", lastStep, (client) =>
        client.send(new ModifyInstanceAttributeCommand({ InstanceId, SourceDestCheck })),
      );
}
