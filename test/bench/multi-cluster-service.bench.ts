// This tree beside the released one, one after the other.
import { World } from "../../infra/testing/world.ts";
import { importReleased } from "./released.ts";
import { ENDPOINTS, IN_A_NAMESPACE, SharedFleet } from "./shared-fleet.ts";
import { type Figure, median, percentile } from "./stats.ts";

const NAMES = ["east", "west", "lab"];

async function measure(fleet: SharedFleet) {
  return { change: await fleet.changes(NAMES, 60, 60), share: await fleet.share("fleet", 10) };
}

export default async function (): Promise<Figure[]> {
  const ours = await SharedFleet.run(World, NAMES, async (fleet) => ({
    ...(await measure(fleet)),
    replace: await fleet.cost(async () => {
      const { length } = await fleet.putSlices("fleet", 11, "replace");
      await fleet.arrival(11);
      return length;
    }),
  }));
  const released = await SharedFleet.run((await importReleased("infra/testing/world.ts")).World, NAMES, measure);

  const both = (measure: string, unit: string, valueIn, atMost?: number): Figure[] => [
    { measure, value: valueIn(ours), unit, atMost },
    { measure: `${measure} (released)`, value: valueIn(released), unit },
  ];
  const size = `${IN_A_NAMESPACE} Services of ${ENDPOINTS} endpoints over ${NAMES.length} clusters`;
  return [
    ...both(`Share ${size}`, "s", ({ share }) => share.seconds),
    { measure: "Time against 0.2", value: ours.share.seconds / released.share.seconds, unit: "x", atMost: 1 },
    ...both("API requests for each", "requests", ({ share }) => share.requests / IN_A_NAMESPACE, 25),
    ...both("Table calls for each", "calls", ({ share }) => share.tableCalls / IN_A_NAMESPACE, 8),
    { measure: "Replace every endpoint", value: ours.replace.seconds, unit: "s" },
    ...both("One slice change to both consumers, median", "ms", ({ change }) => median(change.times), 100),
    ...both("The same, 95th percentile", "ms", ({ change }) => percentile(change.times, 0.95)),
  ];
}
