// Watches the API servers throughout a run. It knows nothing of the product, only what the driver did.

import type { Cluster } from "../../infra/testing/cluster.ts";
import { follow } from "../../infra/testing/follow.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { interval } from "../support/ipam.ts";

export class Checker {
  violations: string[] = [];
  allocations = 0;
  /** UIDs of Nodes that may go: the driver is deleting them, or has terminated their instance. */
  readonly doomed = new Set<string>();
  /** Every Node that is known to exist, by UID. */
  readonly live = new Map();
  #stops = [];

  async watch(clusters: Cluster[]) {
    const observe = (cluster) => follow(cluster, NODES, (type, node) => this.#see(cluster, type, node));
    this.#stops = await Promise.all(clusters.map(observe));
    return this;
  }

  stop() {
    for (const stop of this.#stops) stop();
  }

  #see(cluster: Cluster, type: string, { metadata: { uid, name }, spec: { podCIDRs = [] } }) {
    const before = this.live.get(uid);
    const node = { cluster, uid, name, cidrs: podCIDRs, spans: podCIDRs.map(interval) };
    if (type === "DELETED") {
      if (!this.doomed.has(uid)) this.violations.push(`Node ${cluster.name}/${name} was wrongly deleted`);
      return this.live.delete(uid);
    }
    this.live.set(uid, node);
    if (podCIDRs.length === 0 || before?.cidrs.length > 0) return;
    this.allocations++;
    for (const other of this.live.values()) {
      const meets = other.spans.some(([start, end]) => node.spans.some((span) => start < span[1] && span[0] < end));
      if (meets && other.uid !== uid) void this.#confirm(node, other);
    }
  }

  /** One cluster's watch may lag behind another's, so a Node that is being deleted is asked after. */
  async #confirm(node, other) {
    const inDoubt = other.cluster !== node.cluster && [node, other].some(({ uid }) => this.doomed.has(uid));
    const exists = async ({ cluster, name, uid }) =>
      (await cluster.kube.get(NODES, { name }).catch(() => {}))?.metadata.uid === uid;
    if (inDoubt && !((await exists(other)) && (await exists(node)))) return;
    const describe = ({ cluster, name, cidrs }) => `${cluster.name}/${name} (${cidrs})`;
    this.violations.push(`${describe(node)} overlaps ${describe(other)}`);
  }
}
