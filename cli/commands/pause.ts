import type { Command } from "commander";
import { UsageError } from "../../shared/errors.ts";
import { covers, describeScope, PAUSES_KEY, type Pauses, type Scope } from "../../shared/fleet/control.ts";
import { later, updateTenures } from "../../shared/fleet/tenure.ts";
import { HEALTH_CONTROLLER } from "../../shared/names.ts";
import { say } from "../../shared/terminal.ts";
import { CLUSTER_OPTION, CONTROLLER_OPTION, Queues, scopeFrom } from "../queues.ts";
import { operating, type Target, withTarget } from "../target.ts";

export function pauseAndResume(program: Command): void {
  operating(program, "pause", "stop writing to clusters and EC2, within 10 s")
    .option(...CLUSTER_OPTION)
    .option(...CONTROLLER_OPTION)
    .action(withTarget<Scope>(pause, { evenBlind: true }));
  operating(program, "resume", "lift pauses, and catch up")
    .option(...CLUSTER_OPTION)
    .option(...CONTROLLER_OPTION)
    .action(withTarget<Scope>(resume));
}

async function pause(target: Target, options: Scope): Promise<void> {
  const { table } = target;
  const scope = scopeFrom(target, options);
  if (scope.controller === HEALTH_CONTROLLER)
    throw new UsageError("the clusters controller only looks, so it is never paused");
  await table.update<Pauses>(PAUSES_KEY, (current) => ({
    scopes: [...(current?.scopes ?? []).filter((other) => !(covers(scope, other) && covers(other, scope))), scope],
  }));
  say(`Paused ${describeScope(scope)}. Writes stop within 10 s.`);
}

async function resume(target: Target, options: Scope): Promise<void> {
  const { config, description, table } = target;
  const scope = scopeFrom(target, options);
  let lifted: Scope[] = [];
  await table.update<Pauses>(PAUSES_KEY, async (current) => {
    const scopes = current?.scopes ?? [];
    const wider = scopes.find((other) => covers(other, scope) && !covers(scope, other));
    if (wider) throw new Error(`${describeScope(wider)} is paused as a whole; resume that, and pause the rest again`);
    lifted = scopes.filter((other) => covers(scope, other));
    const remaining = scopes.filter((other) => !lifted.includes(other));
    // Something else may have done a controller's job during the pause.
    for (const controller of description.tenured) {
      const isIn = (some: Scope[], cluster: string) => some.some((each) => covers(each, { cluster, controller }));
      const resumed = config.clusters
        .map(({ name }) => name)
        .filter((name) => isIn(lifted, name) && !isIn(remaining, name));
      await updateTenures(table, controller, resumed, (tenure) => ({ ...tenure, resumed: later(tenure.resumed) }));
    }
    return lifted.length > 0 ? { scopes: remaining } : undefined;
  });
  await new Queues(target).resync(scope);
  say(lifted.length > 0 ? `Resumed ${lifted.map(describeScope).join(", and ")}.` : "Nothing there was paused.");
}
