import type { Command } from "commander";
import type { Scope } from "../../shared/fleet/control.ts";
import { say } from "../../shared/terminal.ts";
import { CLUSTER_OPTION, CONTROLLER_OPTION, Queues, scopeFrom } from "../queues.ts";
import { operating, withTarget } from "../target.ts";

export function resync(program: Command): void {
  operating(program, "resync", "sweep now")
    .option(...CLUSTER_OPTION)
    .option(...CONTROLLER_OPTION)
    .action(
      withTarget<Scope>(async (target, options) => {
        const asked = await new Queues(target).resync(scopeFrom(target, options));
        say(`Asked for a sweep by ${asked.join(", ")}.`);
      }),
    );
}
