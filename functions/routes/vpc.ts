// The changes that we make in a VPC, each at EC2's pace.

import { type Ec2Action, type Ec2Input, hasEc2Code } from "../../shared/ec2/client.ts";
import type { Ec2, Instance, Table } from "../../shared/sdk.ts";
import { waitForToken } from "./rate-limit.ts";
import type { Place } from "./records.ts";

export interface Vpc {
  ec2: Ec2;
  /** Changes routes, if `ec2` has no right to. */
  routeWriter?: Ec2;
  table: Table;
  signal?: AbortSignal;
  /** Throws to stop a change that the rate limit has let through. */
  throwIfStopped?(): Promise<void>;
}

/** Runs after the wait for the rate limit, so that what it checks or records is fresh. False calls the change off. */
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

async function change<Action extends Ec2Action>(vpc: Vpc, action: Action, input: Ec2Input<Action>, lastStep: LastStep) {
  await waitForToken(vpc.table, vpc.ec2, action, vpc.signal);
  await vpc.throwIfStopped?.();
  if (!(await lastStep())) return false;
  await (action.endsWith("Route") ? (vpc.routeWriter ?? vpc.ec2) : vpc.ec2).call(action, input);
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
  return change(vpc, action, { ...addressOf(place), ...target }, lastStep);
}

export async function deleteRoute(vpc: Vpc, place: Place, lastStep: LastStep): Promise<boolean> {
  try {
    return await change(vpc, "DeleteRoute", addressOf(place), lastStep);
  } catch (error) {
    // The SDK's second try gets this after a lost reply.
    if (hasEc2Code(error, "InvalidRoute.NotFound", "InvalidRouteTableID.NotFound")) return true;
    throw error;
  }
}

export function setSourceDestCheck(vpc: Vpc, instance: Instance, Value: boolean, lastStep: LastStep): Promise<boolean> {
  const [{ InstanceId }, NetworkInterfaceId, SourceDestCheck] = [instance, interfaceToName(instance), { Value }];
  return NetworkInterfaceId
    ? change(vpc, "ModifyNetworkInterfaceAttribute", { NetworkInterfaceId, SourceDestCheck }, lastStep)
    : change(vpc, "ModifyInstanceAttribute", { InstanceId, SourceDestCheck }, lastStep);
}
