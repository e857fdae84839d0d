import { metric } from "../../shared/sdk.ts";

export const metrics = {
  allocated: metric("CidrsAllocated"),
  released: metric("CidrsReleased"),
  timeToCidr: metric("TimeToCidr", "Seconds"),
  /** Its maximum is the usage of the fleet's fullest range. */
  fullest: metric("FullestRangeUsage", "Percent"),
  /** Each series is billed, so a range gets its own only once it is half full. */
  usage: metric("RangeUsage", "Percent", ["Range"]),
  /** The usage of a range that is nearly full, while no pool stands in for it. */
  nearlyFull: metric("RangeNearlyFull", "Percent", ["Range"]),
  longestWait: metric("LongestWaitForCidr", "Seconds", ["Cluster"]),
  blocking: metric("BlockingItsNetwork", "Count", ["Cluster"]),
  secondAllocator: metric("SecondAllocator", "Count", ["Cluster"]),
  overlaps: metric("OverlappingCidrs", "Count", ["Network"]),
  orphans: metric("OrphanedClaims", "Count", ["Cluster"]),
  repaired: metric("BitmapItemsRepaired"),
};
