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

/** The safeguards of the engine's promises. `fails` is part of a test's name in test/simulation/promises.test.ts. */
export const PROMISE_CUTS: Record<string, { cut: Cut; fails: string }> = {
  "a sweep's cursor": {
    cut: ["shared/engine/sweep.ts", "if (cursor !== undefined) return { ...before, cursor };", ""],
    fails: "a sweep of 2,400 slow objects",
  },
  "the sweeps' share of the invocations": {
    cut: ["shared/engine/worker.ts", "const hasRivals = ", "const hasRivals = !this.#isSweep && "],
    fails: "the sweeps of ten clusters leave room for a change",
  },
  "the slowing of a runaway": {
    cut: ["shared/engine/runaway.ts", "RUNAWAY_INTERVAL_MS = 20_000", "RUNAWAY_INTERVAL_MS = 2000"],
    fails: "a child with a timestamp is slowed",
  },
  "the coalescing of edits": {
    cut: ["shared/engine/throttle.ts", "? BURST.delayMs : 0", "? 0 : 0"],
    fails: "edited twenty times a second",
  },
  "a cluster's share of the invocations": {
    cut: ["shared/engine/worker.ts", "const hasRivals = ", "const hasRivals = this.#isSweep && "],
    fails: "it holds up no other",
  },
  "the loan of idle invocations": {
    cut: ["shared/engine/fairness.ts", "Math.max(1, capacity)", "3"],
    fails: "one busy cluster gets the invocations",
  },
  "the blame for an unhandled rejection": {
    cut: ["shared/engine/handler.ts", "if (work) work.blame(error);", "if (work) return;"],
    fails: "any other rejection that nothing handles",
  },
  "the end of the wait for a hung reconcile": {
    cut: ["shared/engine/runner.ts", "unlessAborted(this.#budget.overdue, attempt)", "attempt"],
    fails: "never fits its deadline, and ignores its signal",
  },
  "the gate's check that a reconcile still runs": {
    cut: ["shared/engine/gate.ts", "Work.current()?.hasEnded || clock.now() >= this.#entitlement.revokeAt", "false"],
    fails: "hangs past its invocation",
  },
  "the overruling of a hopeful Ready": {
    cut: ["shared/engine/status.ts", 'given.status !== "True" || error === undefined', "true"],
    fails: "says Ready, and then fails",
  },
  "the bound on a page's bytes": {
    cut: ["shared/kube/client.ts", "limit > 1 ? PAGE_BYTES : undefined", "undefined"],
    fails: "large objects are listed in small pages",
  },
  "the allowance for a freeze": {
    cut: ["shared/fleet/connection.ts", "if (wasFrozen())", "if (false)"],
    fails: "in flight when Lambda freezes",
  },
};
