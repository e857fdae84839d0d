// The commands that controllers bring.
import type { Command } from "commander";
import type { Config } from "../../shared/config/schema.ts";
import { UsageError } from "../../shared/errors.ts";
import type { Options } from "../../shared/sdk/cli.ts";
import { report } from "../../shared/terminal.ts";
import { contextFor, pluginsOf, withSections } from "../plugins.ts";
import { JSON_OPTION, operating, withTarget } from "../target.ts";

export async function controllerCommands(program: Command, config: Pick<Config, "controllers">): Promise<void> {
  for (const plugin of await pluginsOf(config)) {
    for (const { name, description, options = [], run } of plugin.commands ?? []) {
      if (program.commands.some((other) => other.name() === name)) {
        throw new UsageError(`the controller ${plugin.controller} has a command ${name}, but that name is taken`);
      }
      const command = operating(program, name, description).option(...JSON_OPTION);
      for (const option of options) command.option(...option);
      command.action(
        withTarget<Options>(async (target, given) => {
          const { data, text } = await withSections(target, name, given, await run(contextFor(target, plugin), given));
          report(given, data, () => text);
        }),
      );
    }
  }
}
