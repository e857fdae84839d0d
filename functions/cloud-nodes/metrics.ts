import { metric } from "../../shared/sdk.ts";

export const metrics = {
  initialised: metric("NodesInitialised"),
  initialisationTime: metric("NodeInitialisationTime", "Seconds"),
  shutDown: metric("NodesShutDown"),
  deleted: metric("NodesDeleted"),
  /** The longest wait among a cluster's uninitialised Nodes. Emitted only while there is one. */
  longestWait: metric("NodeInitialisationWait", "Seconds", ["Cluster"]),
  /** How many Nodes a cluster has, when EC2 knows the instance of none. */
  unknown: metric("InstancesUnknown", "Count", ["Cluster"]),
};
