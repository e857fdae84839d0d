import { existsSync } from "node:fs";
import { parseArgs } from "node:util";
import { CommanderError } from "commander";
import { loadConfig } from "../infra/config.ts";
import { messageOf, UsageError } from "../shared/errors.ts";
import { warn } from "../shared/terminal.ts";
import { controllerCommands } from "./commands/controllers.ts";
import { createProgram } from "./program.ts";
import { DEFAULT_FILE } from "./target.ts";

const program = createProgram();

// A reader such as `head` may leave early.
process.stdout.on("error", (error: NodeJS.ErrnoException) => process.exit(error.code === "EPIPE" ? 0 : 1));

/** The configuration says which further commands there are, so it is read before the arguments are. */
async function addControllerCommands(): Promise<void> {
  const {
    values,
    positionals: [name],
  } = parseArgs({ options: { config: { type: "string" }, deployment: { type: "string" } }, strict: false });
  if (program.commands.some((command) => command.name() === name)) return;
  const file = String(values.config ?? (values.deployment ? "" : DEFAULT_FILE));
  let config = {};
  try {
    if (existsSync(file)) config = loadConfig(file);
  } catch (error) {
    if (name && name !== "help") throw error;
  }
  await controllerCommands(program, config);
}

try {
  await addControllerCommands();
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : 2;
  else {
    for (const line of messageOf(error).split("\n")) warn(line);
    process.exitCode = error instanceof UsageError ? 2 : 1;
  }
}
// Idle connections and long polls would hold the process open.
process.stderr.write("", () => process.stdout.write("", () => process.exit()));
