import type { Key } from "../../shared/runtime/hint.ts";

export const NODE = "Node";
/** What a cluster may allocate from has changed: a pool, a service range, a freed block or a peer's adoption. */
export const RANGES: Key = { kind: "Ranges", name: "all" };
/** Something in the cluster's network may clash. */
export const AUDIT: Key = { kind: "Audit", name: "all" };
