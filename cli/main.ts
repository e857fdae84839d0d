import { existsSync } from "node:fs";
import { parseArgs } from "node:util";
import { Command, CommanderError } from "commander";
import { loadConfig } from "../infra/config.ts";
import { packageVersion } from "../infra/root.ts";
import { messageOf, UsageError } from "../shared/errors.ts";
import { warn } from "../shared/terminal.ts";
import { connect } from "./commands/connect.ts";
import { controllerCommands } from "./commands/controllers.ts";
import { disconnect } from "./commands/disconnect.ts";
import { doctor } from "./commands/doctor.ts";
import { event } from "./commands/event.ts";
import { explain } from "./commands/explain.ts";
import { init } from "./commands/init.ts";
import { local } from "./commands/local.ts";
import { logs } from "./commands/logs.ts";
import { manifests } from "./commands/manifests.ts";
import { newController } from "./commands/new.ts";
import { pauseAndResume } from "./commands/pause.ts";
import { policy } from "./commands/policy.ts";
import { redrive } from "./commands/redrive.ts";
import { resync } from "./commands/resync.ts";
import { status } from "./commands/status.ts";
import { test } from "./commands/test.ts";
import { DEFAULT_FILE } from "./target.ts";

const COMMANDS = [
  init,
  connect,
  disconnect,
  local,
  manifests,
  status,
  doctor,
  explain,
  logs,
  policy,
  pauseAndResume,
  resync,
  redrive,
  event,
  newController,
  test,
];

const program = new Command("outboard")
  .description("Kubernetes controllers that run outside the cluster, as AWS Lambda functions")
  .version(packageVersion())
  .option("--config <file>", "the configuration file", DEFAULT_FILE)
  .option("--deployment <name>", "act on this deployment, without a configuration file")
  .configureHelp({ showGlobalOptions: true })
  .exitOverride();
for (const register of COMMANDS) register(program);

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
