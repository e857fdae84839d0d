import { Argument, type Command } from "commander";
import { selects } from "../../shared/config/groups.ts";
import { type Trial, updateTrial } from "../../shared/engine/trial.ts";
import { UsageError } from "../../shared/errors.ts";
import { KNOWN_FOR_MS } from "../../shared/fleet/control.ts";
import { kebab } from "../../shared/names.ts";
import { say } from "../../shared/terminal.ts";
import { pause } from "../../shared/time.ts";
import { Queues } from "../queues.ts";
import { operating, requireConfirmed, type Target, withTarget } from "../target.ts";

export function canary(program: Command): void {
  operating(program, "canary", "give a canary's clusters back to the stable version, or try the canary again")
    .addArgument(new Argument("<action>", "stop or retry").choices(["stop", "retry"]))
    .option("--controller <name>", "whose canary, if there are several")
    .action(withTarget(run));
}

async function run(target: Target, { controller: asked }: { controller?: string }, action: string): Promise<void> {
  requireConfirmed(target);
  const { canaries = [], clusters } = target.config;
  const [chosen, another] = canaries.filter(
    ({ controller }) => asked === undefined || [controller, kebab(controller)].includes(asked),
  );
  if (canaries.length === 0)
    throw new UsageError("no deployed controller has a canary; add one under controllers, and deploy");
  if (!chosen || another)
    throw new UsageError(
      `name one of these with --controller: ${canaries.map(({ controller }) => controller).join(", ")}`,
    );
  const { controller, selector } = chosen;
  const change = (trial: Trial): Trial =>
    action === "stop"
      ? { ...trial, stopped: { at: Date.now() } }
      : { revision: trial.revision, round: trial.round + 1 };
  await updateTrial(target.table, chosen, change);
  // A sweep that came sooner could still go to the other version.
  await pause(KNOWN_FOR_MS);
  const queues = new Queues(target);
  for (const { name } of clusters.filter((each) => selects(selector, each)))
    await queues.resync({ controller, cluster: name });
  say(
    `The ${action === "stop" ? "stable version" : "canary"} of ${controller} now serves the clusters with ${selector}.`,
  );
}
