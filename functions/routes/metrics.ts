import { metric } from "../../shared/sdk.ts";

export const metrics = {
  created: metric("RoutesCreated"),
  deleted: metric("RoutesDeleted"),
  inTable: metric("RoutesInTable", "Count", ["RouteTable"]),
  tableFull: metric("RouteTableFull", "Count", ["RouteTable"]),
  longestWait: metric("LongestWaitForRoute", "Seconds", ["Cluster"]),
};
