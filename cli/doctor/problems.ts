// The objects that controllers have declined or failed to act on.

import { type Problem, problemsOf } from "../../shared/engine/problems.ts";
import type { Finding } from "../../shared/sdk/cli.ts";
import { FLEET } from "../../shared/sdk/key.ts";
import { warn } from "../../shared/terminal.ts";
import { some } from "../../shared/text.ts";
import { controllersIn } from "../queues.ts";
import type { Target } from "../target.ts";

/** For each reason. Any further objects are only named. */
const TOLD_IN_FULL = 3;

/** In one cluster, or with `FLEET` of the keys that belong to none. */
export async function checkProblems(target: Target, cluster: string): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const controller of controllersIn(target, cluster === FLEET ? undefined : cluster)) {
    const problems = await target.table.query<Problem>(problemsOf(controller, cluster), "", ({ message }) =>
      warn(message),
    );
    const all = problems.flatMap(({ kind, namespace, name, warnings }) =>
      warnings.map((warning) => ({ ...warning, object: `${kind} ${namespace ? `${namespace}/` : ""}${name}` })),
    );
    for (const [reason, alike] of Map.groupBy(all, ({ reason }) => reason)) {
      for (const { object, message, fix } of alike.slice(0, TOLD_IN_FULL)) {
        findings.push({ check: "stuck", problem: `${controller}: ${object}: ${reason}: ${message}`, fix });
      }
      const others = alike.slice(TOLD_IN_FULL).map(({ object }) => object);
      const fix = `see kubectl get events -A --field-selector reason=${reason}`;
      if (others.length > 0)
        findings.push({ check: "stuck", problem: `${controller}: ${reason} also on ${some(others)}`, fix });
    }
  }
  return findings;
}
