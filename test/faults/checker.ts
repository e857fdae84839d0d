// Watches the API servers throughout a run. It knows nothing of the product, only what the driver did.
//
// The platform puts the changes of all clusters in one order, as versions. Two Nodes overlap if both held their CIDRs
// at one version, however late either watch reports that, and no request has to be asked that could fail.

import type { Cluster } from "../../infra/testing/cluster.ts";
import { follow } from "../../infra/testing/follow.ts";
import { getOrCreate } from "../../shared/collections.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { interval } from "../support/ipam.ts";

/** A watch lags by far fewer deletions than this. */
const REMEMBERED = 3000;
const BUCKET = { ipv4: 2n ** 10n, ipv6: 2n ** 66n };
const [IPV6_FROM] = interval("::/0");

export class Checker {
  violations: string[] = [];
  /** For each claim, how many chances it has had to fail. */
  readonly chances: Record<string, number> = {};
  /** UIDs of Nodes that may go: the driver is deleting them, or has ended their instance. */
  readonly doomed = new Set<string>();
  /** Every Node that is known to exist, by UID. */
  readonly live = new Map();
  /** By bucket of addresses, the Nodes that hold some of it, or lately did. */
  readonly #holders = new Map();
  #deletions = 0;
  /** Nodes with overlapping CIDRs, of which the first may yet turn out to have gone in time. */
  #suspects = [];
  /** For each cluster, the version up to which its watch has reported. */
  #reported = new Map();
  #stops = [];

  get allocations() {
    return this.chances["No overlapping CIDRs: allocations"] ?? 0;
  }

  chance(claim: string, times = 1) {
    this.chances[claim] = (this.chances[claim] ?? 0) + times;
  }

  async watch(clusters: Cluster[], orderOf) {
    const observe = (cluster) => follow(cluster, NODES, (type, node) => this.see(cluster, type, node, orderOf(node)));
    this.#stops = await Promise.all(clusters.map(observe));
    return this;
  }

  /** Judges what is still in doubt. Call it when the clusters have been at rest for a while. */
  stop() {
    for (const stop of this.#stops) stop();
    this.#reported = new Map([...this.#reported.keys()].map((cluster) => [cluster, Infinity]));
    this.#judge();
  }

  see(cluster: Cluster, type: string, { metadata: { uid, name }, spec: { podCIDRs = [] } }, version: number) {
    const node = this.live.get(uid) ?? { cluster, uid, name, cidrs: [], spans: [], until: Infinity };
    this.#reported.set(cluster, Math.max(version, this.#reported.get(cluster) ?? 0));
    if (type === "DELETED") {
      if (!this.doomed.has(uid)) this.violations.push(`Node ${cluster.name}/${name} was wrongly deleted`);
      node.until = version;
      this.live.delete(uid);
      node.deletion = ++this.#deletions;
    } else {
      this.live.set(uid, node);
      if (podCIDRs.length > 0 && node.cidrs.length === 0)
        this.#allocated(Object.assign(node, { cidrs: podCIDRs, spans: podCIDRs.map(interval), since: version }));
    }
    if (this.#suspects.length > 0) this.#judge();
  }

  #allocated(node) {
    this.chance("No overlapping CIDRs: allocations");
    const lists = node.spans.flatMap(([start, end]) => {
      const size = start < IPV6_FROM ? BUCKET.ipv4 : BUCKET.ipv6;
      const [first, last] = [start / size, (end - 1n) / size];
      const ids = Array.from({ length: Number(last - first) + 1 }, (_, i) => `${size} ${first + BigInt(i)}`);
      return ids.map((id) => getOrCreate(this.#holders, id, () => []));
    });
    for (const other of new Set(lists.flat())) {
      if (other.until < node.since) continue;
      const meets = other.spans.some(([start, end]) => node.spans.some((span) => start < span[1] && span[0] < end));
      if (meets) this.#suspects.push([other, node].sort((a, b) => a.since - b.since));
    }
    for (const list of lists) {
      while (list[0]?.deletion < this.#deletions - REMEMBERED) list.shift();
      list.push(node);
    }
  }

  #judge() {
    this.#suspects = this.#suspects.filter(([first, second]) => {
      if (first.until === Infinity && this.#reported.get(first.cluster) < second.since) return true;
      const describe = ({ cluster, name, cidrs }) => `${cluster.name}/${name} (${cidrs})`;
      if (first.until > second.since) this.violations.push(`${describe(second)} overlaps ${describe(first)}`);
      return false;
    });
  }
}
