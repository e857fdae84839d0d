// Batched lookups. Each gives a whole answer or throws, so that absence always means that EC2 said so.
import type { DescribeInstancesRequest, Instance as SdkInstance } from "@aws-sdk/client-ec2";
import pMap from "p-map";
import { chunks } from "../collections.ts";
import { type Ec2, Ec2Error, hasEc2Code } from "./client.ts";

/** A call takes 200 filter values in all. */
const BATCH_SIZE = 190;
const NOT_TERMINATED = ["pending", "running", "shutting-down", "stopping", "stopped"];

export type Instance = SdkInstance & { InstanceId: string };

export interface InstanceRef {
  id: string;
  /** Where it is said to be. Instances of one zone fail together. */
  zone?: string | undefined;
}

export interface Instances {
  /** Undefined if EC2 says that it has no such instance. Throws if EC2 could not be asked about this one. */
  get(id: string): Instance | undefined;
}

/**
 * Terminated instances stay listed for a while. One that is missing may also be too new to be known.
 *
 * While a zone is out, EC2 fails every call that names an instance in it. That is just when the other zones' Nodes
 * must not wait, so a lookup that fails is repeated for each zone.
 */
export async function instancesById(ec2: Ec2, refs: readonly InstanceRef[], signal?: AbortSignal): Promise<Instances> {
  const ask = (some: readonly InstanceRef[]) => describeByIds(ec2, some, signal);
  const zones = [...Map.groupBy(refs, ({ zone }) => zone).values()];
  const [whole] = await Promise.allSettled([ask(refs)]);
  const splits = whole.status === "rejected" && whole.reason instanceof Ec2Error && zones.length > 1;
  const answers = splits ? await Promise.allSettled(zones.map(ask)) : [];
  const answerOf = new Map(zones.flatMap((zone, i) => zone.map(({ id }) => [id, answers[i] ?? whole] as const)));
  return {
    get(id) {
      const answer = answerOf.get(id);
      if (answer?.status !== "fulfilled") throw answer?.reason ?? new Error(`instance ${id} was not looked up`);
      return answer.value.get(id);
    },
  };
}

async function describeByIds(ec2: Ec2, refs: readonly InstanceRef[], signal?: AbortSignal) {
  const ids = refs.map(({ id }) => id);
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

/** Instances that are not terminated. Names and addresses are unique only within a VPC, so one may match several. */
export function instancesWith(
  ec2: Ec2,
  filter: "private-dns-name" | "private-ip-address",
  values: readonly string[],
  signal?: AbortSignal,
): Promise<Instance[]> {
  return inBatches(values, (batch) => {
    const Filters = [
      { Name: filter, Values: batch.map((value) => value.replace(/[*?\\]/g, "\\$&")) },
      { Name: "instance-state-name", Values: NOT_TERMINATED },
    ];
    return describe(ec2, { Filters }, signal);
  });
}

/** No values make no call: EC2 would answer an empty list with every instance. */
async function inBatches(values: readonly string[], lookUp: (batch: string[]) => Promise<Instance[]>) {
  return (await pMap(chunks([...new Set(values)], BATCH_SIZE), lookUp, { concurrency: 2 })).flat();
}

async function describe(ec2: Ec2, request: DescribeInstancesRequest, signal?: AbortSignal): Promise<Instance[]> {
  const reservations = await ec2.list("DescribeInstances", request, (page) => page.Reservations, signal);
  const instances = reservations.flatMap(({ Instances = [] }) => Instances);
  return instances.filter((instance): instance is Instance => instance.InstanceId !== undefined);
}
