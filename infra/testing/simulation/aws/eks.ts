// EKS in one account and region, with a limit on its calls.
import type * as sdk from "@aws-sdk/client-eks";
import type { Scheduler } from "../scheduler.ts";
import { awsError } from "./call.ts";
import { RateLimit } from "./rate-limit.ts";

export class Eks {
  /** By name, as `DescribeCluster` gives them. */
  readonly clusters = new Map<string, sdk.Cluster>();
  readonly limit: RateLimit;

  constructor(scheduler: Scheduler) {
    this.limit = new RateLimit(scheduler, 10);
  }

  readonly operations = {
    ListClusters: ({ nextToken = "", maxResults = 100 }: sdk.ListClustersCommandInput) => {
      this.limit.take();
      const rest = [...this.clusters.keys()].sort().filter((name) => name > nextToken);
      return { clusters: rest.slice(0, maxResults), nextToken: rest[maxResults] && rest[maxResults - 1] };
    },

    DescribeCluster: ({ name = "" }: sdk.DescribeClusterCommandInput) => {
      this.limit.take();
      const cluster = this.clusters.get(name);
      if (!cluster) throw awsError("ResourceNotFoundException", `No cluster found for name: ${name}.`, 404);
      return { cluster: structuredClone(cluster) };
    },
  };
}
