// Batched lookups. Each gives a whole answer or throws, so that absence always means that EC2 said so.
import {
  DescribeInstancesCommand,
  type DescribeInstancesRequest,
  type Instance as SdkInstance,
} from "@aws-sdk/client-ec2";
import pMap from "p-map";
import { chunks } from "../collections.ts";
import { type Ec2, hasEc2Code } from "./client.ts";

/** A call takes 200 filter values in all. */
const BATCH_SIZE = 190;
const NOT_TERMINATED = ["pending", "running", "shutting-down", "stopping", "stopped"];

export type Instance = SdkInstance & { InstanceId: string };

/** Terminated instances stay listed for a while. One that is missing may also be too new to be known. */
export async function instancesById(
  ec2: Ec2,
  ids: readonly string[],
  signal?: AbortSignal,
): Promise<Map<string, Instance>> {
  const instances = await inBatches(ids, async (batch) => {
    try {
      // While a zone is out, only a call that names its ids can succeed.
      return await describe(ec2, { InstanceIds: batch }, signal);
    } catch (error) {
      if (!hasEc2Code(error, "InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed")) throw error;
      // One unknown id fails such a call, whereas a filter leaves it out.
      return describe(ec2, { Filters: [{ Name: "instance-id", Values: batch }] }, signal);
    }
  });
  return new Map(instances.map((instance) => [instance.InstanceId, instance]));
}

/** Private DNS names are unique only within a VPC, so a name may have several instances. */
export async function instancesByName(
  ec2: Ec2,
  names: readonly string[],
  signal?: AbortSignal,
): Promise<Map<string | undefined, Instance[]>> {
  const instances = await inBatches(names, (batch) => {
    const Filters = [
      { Name: "private-dns-name", Values: batch.map((name) => name.replace(/[*?\\]/g, "\\$&")) },
      { Name: "instance-state-name", Values: NOT_TERMINATED },
    ];
    return describe(ec2, { Filters }, signal);
  });
  return Map.groupBy(instances, ({ PrivateDnsName }) => PrivateDnsName);
}

/** No values make no call: EC2 would answer an empty list with every instance. */
async function inBatches(values: readonly string[], lookUp: (batch: string[]) => Promise<Instance[]>) {
  return (await pMap(chunks([...new Set(values)], BATCH_SIZE), lookUp, { concurrency: 2 })).flat();
}

async function describe(ec2: Ec2, request: DescribeInstancesRequest, abortSignal?: AbortSignal): Promise<Instance[]> {
  const instances: SdkInstance[] = [];
  let NextToken: string | undefined;
  do {
    const command = new DescribeInstancesCommand({ ...request, NextToken });
    const page = await ec2.call("DescribeInstances", async (client) => {
      const answer = await client.send(command, { abortSignal });
      // The SDK reads any 200, even a proxy's empty one, as an answer without instances.
      if (!answer.Reservations) throw new Error("the answer holds no list of instances");
      return answer;
    });
    instances.push(...(page.Reservations ?? []).flatMap(({ Instances = [] }) => Instances));
    NextToken = page.NextToken;
  } while (NextToken);
  return instances.filter((instance): instance is Instance => instance.InstanceId !== undefined);
}
