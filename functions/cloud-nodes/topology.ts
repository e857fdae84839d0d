// The labels that `DescribeInstances` does not give: the zone's id, and the instance's place in the network.

import { getOrCreate } from "../../shared/collections.ts";
import { hasEc2Code } from "../../shared/ec2/client.ts";
import { chunks, type Ec2, type Instance } from "../../shared/sdk.ts";
import { Cached, clock } from "../../shared/time.ts";
import { type Labels, networkLayer } from "./plan.ts";

/** Types that are scheduled by topology, and so must not start without it. */
const NEEDS_TOPOLOGY = /^(hpc|trn|p)\d+[a-z]*(-[a-z0-9]+)?\.[a-z0-9-]+$/;
const MAX_IDS = 100;
const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;
const REGION = "*";

export const needsTopology = ({ InstanceType }: Instance) => NEEDS_TOPOLOGY.test(InstanceType ?? "");

const topologies = new Map<Ec2, Topology>();

export function topologyOf(ec2: Ec2): Topology {
  return getOrCreate(topologies, ec2, () => new Topology(ec2));
}

export class Topology {
  readonly #ec2: Ec2;
  readonly #zones: Cached<Map<string | undefined, string | undefined>>;
  /** Until when not to ask again about the region, an instance type or an instance. */
  readonly #skipped = new Map<string | undefined, number>();

  constructor(ec2: Ec2) {
    this.#ec2 = ec2;
    this.#zones = new Cached(async () => {
      const { AvailabilityZones = [] } = await ec2.call("DescribeAvailabilityZones", {});
      return new Map(AvailabilityZones.map(({ ZoneName, ZoneId }) => [ZoneName, ZoneId]));
    });
  }

  /** Zones keep their ids, but an account can opt in to new ones. */
  async zoneId(zone: string | undefined): Promise<string> {
    const id = (await this.#zones.get(Infinity)).get(zone) ?? (await this.#zones.get(5000)).get(zone);
    if (!id) throw new Error(`EC2 in ${this.#ec2.region} lists no zone ${zone}`);
    return id;
  }

  /** Returns a function that gives one instance's labels. It throws only for a type that needs them. */
  async layers(instances: readonly Instance[], signal: AbortSignal): Promise<(instance: Instance) => Labels> {
    const found = new Map<string | undefined, string[] | undefined>();
    const errors = new Map<string, unknown>();
    for (const [key, until] of this.#skipped) if (until <= clock.now()) this.#skipped.delete(key);
    for (const all of chunks(instances, MAX_IDS)) {
      const batch = all.filter(
        (each) => ![REGION, each.InstanceType, each.InstanceId].some((key) => this.#skipped.has(key)),
      );
      if (batch.length === 0) continue;
      try {
        await this.#describe(batch, found, signal);
        this.#skipUnanswered(batch, found);
      } catch (error) {
        if (hasEc2Code(error, "UnsupportedOperation", "UnauthorizedOperation")) this.#skip(REGION, DAY);
        else {
          for (const each of batch) {
            if (needsTopology(each)) errors.set(each.InstanceId, error);
            else this.#skip(each.InstanceType, 5 * MINUTE);
          }
        }
      }
    }
    return ({ InstanceId }) => {
      if (errors.has(InstanceId)) throw errors.get(InstanceId);
      return Object.fromEntries((found.get(InstanceId) ?? []).map((node, i) => [networkLayer(i + 1), node]));
    };
  }

  async #describe(batch: Instance[], found: Map<string | undefined, string[] | undefined>, abortSignal: AbortSignal) {
    const InstanceIds = [...new Set(batch.map(({ InstanceId }) => InstanceId))];
    const places = await this.#ec2.list(
      "DescribeInstanceTopology",
      { InstanceIds },
      (page) => page.Instances ?? [],
      abortSignal,
    );
    for (const { InstanceId, NetworkNodes } of places) found.set(InstanceId, NetworkNodes);
  }

  /** Only a running instance has a place, so only its silence says anything. */
  #skipUnanswered(batch: Instance[], found: ReadonlyMap<string | undefined, unknown>): void {
    const answered = new Set(batch.filter((each) => found.has(each.InstanceId)).map((each) => each.InstanceType));
    for (const each of batch) {
      if (found.has(each.InstanceId) || each.State?.Name !== "running") continue;
      this.#skip(needsTopology(each) || answered.has(each.InstanceType) ? each.InstanceId : each.InstanceType, DAY);
    }
  }

  #skip(key: string | undefined, ms: number): void {
    this.#skipped.set(key, clock.now() + ms);
  }
}
