import { metric } from "../../shared/sdk.ts";

export const metrics = {
  writes: metric("MultiClusterWrites", "Count", ["Job"]),
  failures: metric("MultiClusterFailures", "Count", ["Job"]),
  services: metric("MultiClusterServices"),
  failing: metric("MultiClusterServicesFailing"),
  cleanupsPending: metric("MultiClusterCleanupsPending"),
  membersReady: metric("MembersReady"),
  memberNotReady: metric("MemberNotReady", "Count", ["Cluster"]),
  membersExpired: metric("MembersExpired"),
};
