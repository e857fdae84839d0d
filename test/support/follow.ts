import { follow as followReal } from "../../infra/testing/follow.ts";

/** For a real cluster or a simulated one. */
export const follow = (cluster, resource, onEvent) =>
  cluster.follow?.(resource, onEvent) ?? followReal(cluster, resource, onEvent);
