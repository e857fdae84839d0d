import type { Command } from "commander";
import { loadConfig } from "../../infra/config.ts";
import { UsageError } from "../../shared/errors.ts";
import { JSON_OPTION } from "../target.ts";

export interface PlanOptions {
  cluster?: string[];
  aws?: boolean;
  json?: boolean;
}

export function plan(program: Command): void {
  program
    .command("plan")
    .description("run your own controllers once as they are on disk, and print what they would change")
    .argument("[controller]", "only this one")
    .option("--cluster <name...>", "only these clusters")
    .option("--aws", "let them read your real AWS account and the deployment's state, with your credentials")
    .option(...JSON_OPTION)
    .action(async (controller: string | undefined, options: PlanOptions) => {
      if (program.opts().deployment) throw new UsageError("outboard plan runs from a file, so leave out --deployment");
      // It runs the stable version of each controller, in every cluster.
      const config = { ...loadConfig(program.opts().config), canaries: undefined };
      // No other command loads the engine.
      await (await import("../plan.ts")).printPlan(config, controller, options);
    });
}
