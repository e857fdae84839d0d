import { metric } from "../../shared/sdk.ts";

export const metrics = {
  sent: metric("NoticesSent", "Count", ["Destination"]),
  failed: metric("NoticeFailures", "Count", ["Destination"]),
  /** The age of a cluster's oldest notice that some destination still lacks. Emitted only while there is one. */
  undelivered: metric("NoticeAge", "Seconds", ["Cluster"]),
};
