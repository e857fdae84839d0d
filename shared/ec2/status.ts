// Instances' states and scheduled events. Each lookup gives a whole answer or throws.
import type { DescribeInstanceStatusRequest, InstanceStatus as SdkStatus } from "@aws-sdk/client-ec2";
import pMap from "p-map";
import { chunks } from "../collections.ts";
import { type Ec2, hasEc2Code } from "./client.ts";

const MAX_IDS = 100;
const EVENT_CODES = ["instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop"];

export type InstanceStatus = SdkStatus;

/** By instance id. An instance that EC2 does not know is left out. */
export async function statusesById(ec2: Ec2, ids: readonly string[], signal?: AbortSignal) {
  async function ask(InstanceIds: string[]): Promise<InstanceStatus[]> {
    try {
      return await describe(ec2, { InstanceIds }, signal);
    } catch (error) {
      if (!hasEc2Code(error, "InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed")) throw error;
      // One unknown id fails the whole call, and this action has no filter for ids.
      const halves = InstanceIds.length > 1 ? chunks(InstanceIds, Math.ceil(InstanceIds.length / 2)) : [];
      return (await Promise.all(halves.map(ask))).flat();
    }
  }
  return byId((await pMap(chunks([...new Set(ids)], MAX_IDS), ask, { concurrency: 2 })).flat());
}

/** Every instance of the account and region that has a scheduled event, even one that is over. */
export async function statusesWithEvents(ec2: Ec2, signal?: AbortSignal) {
  const Filters = [{ Name: "event.code", Values: EVENT_CODES }];
  return byId(await describe(ec2, { Filters, MaxResults: 1000 }, signal));
}

function describe(ec2: Ec2, request: DescribeInstanceStatusRequest, signal?: AbortSignal) {
  const input = { ...request, IncludeAllInstances: true };
  return ec2.list("DescribeInstanceStatus", input, (page) => page.InstanceStatuses, signal);
}

const byId = (statuses: InstanceStatus[]) => new Map(statuses.map((each) => [each.InstanceId ?? "", each]));
