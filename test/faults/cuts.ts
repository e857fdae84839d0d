// Edits of the source that each take one safeguard away. `npm run sabotage` shows that the simulation notices.
import type { Cut } from "../../infra/testing/simulation/index.ts";

/** By the safeguard that each takes away. `npm test` checks that they all still fit. */
export const CUTS: Record<string, Cut[]> = {
  "the write condition": [
    [
      "shared/aws/table.ts",
      'return "put" in write ?',
      'delete target.ConditionExpression; delete target.ExpressionAttributeValues; return "put" in write ?',
    ],
  ],
  "the patch's fence": [
    ["functions/pod-cidrs/allocate.ts", "uid: node.uid, resourceVersion: node.version, annotations", "annotations"],
  ],
  "the adoption gate": [
    ["functions/pod-cidrs/adoption.ts", "isAdopted(ledger.network, cluster.name, marker.epoch)", "true"],
    ["functions/pod-cidrs/allocate.ts", "blockers.length > 0", "false"],
  ],
  "the grace period": [["functions/cloud-nodes/plan.ts", "left > 0 ?", "false ?"]],
  "the proof that the instance was ever here": [
    ["functions/cloud-nodes/pass.ts", "if (wasSeen && (await", "if ((await"],
  ],
  "the check of a route's range": [
    [
      "functions/routes/ranges.ts",
      "const block = parseCidr(cidr);",
      "if (cidr) return { range: cidr }; const block = parseCidr(cidr);",
    ],
  ],
  "the lease": [["shared/engine/leases.ts", "if (rival === undefined) return undefined;", "return undefined;"]],
  "the check of a slice's manager": [
    ["functions/service-exports/resources.ts", "metadata.labels?.[MANAGED_BY] === MANAGER ||", "true ||"],
  ],
  "the wake-up after a release": [["functions/pod-cidrs/reconcile.ts", "await wakePeers(context);", ";"]],
  "the eviction API": [
    [
      "functions/drain/pods.ts",
      'kube.request({ method: "POST", path: pathOf(PODS, pod.metadata, "eviction"), body })',
      "kube.delete(PODS, pod.metadata)",
    ],
  ],
  "the time of an event": [["functions/drain/signals.ts", 'Math.min(now, Date.parse(event.time ?? "") || now)', "now"]],
};
