// Checks of the allocator's results that share none of its address arithmetic.
import assert from "node:assert/strict";
import ipaddr from "ipaddr.js";
import pMap from "p-map";
import type { Cluster } from "../../infra/testing/cluster.ts";
import { until } from "../../infra/testing/wait.ts";
import type { Table } from "../../shared/aws/table.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { eventually } from "./eventually.ts";

/** A half-open interval of one number line, on which IPv6 follows IPv4. */
export function interval(cidr: string): [bigint, bigint] {
  const [address, prefix] = ipaddr.parseCIDR(cidr);
  const bytes = address.toByteArray();
  const first = bytes.reduce((sum, byte) => sum * 256n + BigInt(byte), 0n) + (bytes.length === 16 ? 2n ** 40n : 0n);
  return [first, first + 2n ** BigInt(bytes.length * 8 - prefix)];
}

export function overlapping(cidrs: string[]): string[][] {
  const sorted = cidrs.map((cidr) => ({ cidr, span: interval(cidr) })).sort((a, b) => Number(a.span[0] - b.span[0]));
  return sorted.flatMap((each, i) =>
    i > 0 && each.span[0] < sorted[i - 1].span[1] ? [[sorted[i - 1].cidr, each.cidr]] : [],
  );
}

export function merged(intervals: bigint[][]): bigint[][] {
  const result = [];
  for (const [start, end] of intervals.toSorted((a, b) => Number(a[0] - b[0]))) {
    const last = result.at(-1);
    if (!last || start > last[1]) result.push([start, end]);
    else if (end > last[1]) last[1] = end;
  }
  return result;
}

/** The addresses that stored bitmap items mark as taken. */
export function takenIn(items: [block: string, taken: string][]): bigint[][] {
  const cells = items.flatMap(([block, taken]) => {
    const [start, end] = interval(block);
    const size = (end - start) / 256n;
    const set = [...BigInt(`0x${taken}`).toString(2)].reverse();
    return set.flatMap((digit, cell) =>
      digit === "1" ? [[start + BigInt(cell) * size, start + BigInt(cell + 1) * size]] : [],
    );
  });
  return merged(cells);
}

export async function readLedger(table: Table, network: string) {
  const item = await table.get({ pk: "networks", sk: network });
  const rows = await table.query(`ipam#${network}`, `${item?.epoch}#`);
  const kind = (name) => rows.filter(({ sk }) => sk.split("#")[1] === name);
  return { network: item, claims: kind("claim"), bits: kind("bits") };
}

/** Throws unless every Node has CIDRs, claims are exactly the Nodes', and bits exactly the claims'. */
export async function assertConverged(table: Table, network: string, clusters: Cluster[], { overlaps = [] } = {}) {
  const lists = await Promise.all(clusters.map((cluster) => cluster.kube.list(NODES)));
  const nodes = lists.flat();
  const { claims, bits } = await readLedger(table, network);
  assert.deepEqual(
    nodes.filter(({ spec }) => !spec.podCIDRs).map(({ metadata }) => metadata.name),
    [],
    "Nodes without a CIDR",
  );
  const held = nodes.flatMap(({ spec }) => spec.podCIDRs);
  assert.deepEqual(overlapping(held), overlaps, "overlapping CIDRs");
  assert.deepEqual(
    Object.fromEntries(claims.map(({ uid, cidrs, superseded = [] }) => [uid, [...cidrs, ...superseded]])),
    Object.fromEntries(nodes.map(({ metadata, spec }) => [metadata.uid, spec.podCIDRs])),
  );
  assert.deepEqual(takenIn(bits.map(({ sk, taken }) => [sk.split("#")[2], taken])), merged(held.map(interval)));
  return nodes.length;
}

/** Resolves to the number of Nodes, or rejects with the last reason why not. */
export const converged = (...args: Parameters<typeof assertConverged>) => eventually(() => assertConverged(...args));

export const names = (prefix: string, count: number) => Array.from({ length: count }, (_, i) => `${prefix}-${i}`);

export function addNode(cluster: Cluster, name: string, { cidrs = undefined, spec = {}, ...metadata } = {}) {
  return cluster.kube.create(NODES, {
    metadata: { name, ...metadata },
    spec: { podCIDRs: cidrs, podCIDR: cidrs?.[0], ...spec },
  });
}

export const addNodes = (cluster: Cluster, list: string[]) =>
  pMap(list, (name) => addNode(cluster, name), { concurrency: 16 });
export const removeNode = (cluster: Cluster, name: string) => cluster.kube.delete(NODES, { name });
export const cidrsOf = async (cluster: Cluster, name: string) =>
  (await cluster.kube.get(NODES, { name }))?.spec.podCIDRs;

/** Adds a Node and waits for its CIDRs. */
export async function join(cluster: Cluster, name: string, fields = {}): Promise<string[]> {
  await addNode(cluster, name, fields);
  return until(`${name} has a CIDR`, () => cidrsOf(cluster, name), { timeoutMs: 90_000 });
}

export const reasonsOf = async (cluster: Cluster, name: string) =>
  (await cluster.events(name)).map(({ reason }) => reason);

/** Configurations of the network `prod`: with east alone, and with east and west. */
export const alone = (podCidrs) => ({ clusters: [{ name: "east", podCidrs: { network: "prod", ...podCidrs } }] });
export const together = (podCidrs) => ({
  clusters: ["east", "west"].map((name) => ({ name, podCidrs: { network: "prod", ...podCidrs } })),
});
