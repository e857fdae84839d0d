// The commands that every configuration has.

import { Command } from "commander";
import { packageVersion } from "../infra/root.ts";
import { canary } from "./commands/canary.ts";
import { connect } from "./commands/connect.ts";
import { disconnect } from "./commands/disconnect.ts";
import { doctor } from "./commands/doctor.ts";
import { event } from "./commands/event.ts";
import { explain } from "./commands/explain.ts";
import { init } from "./commands/init.ts";
import { local } from "./commands/local.ts";
import { logs } from "./commands/logs.ts";
import { manifests } from "./commands/manifests.ts";
import { members } from "./commands/members.ts";
import { newController } from "./commands/new.ts";
import { pauseAndResume } from "./commands/pause.ts";
import { plan } from "./commands/plan.ts";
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
  members,
  local,
  plan,
  manifests,
  status,
  doctor,
  explain,
  logs,
  policy,
  pauseAndResume,
  canary,
  resync,
  redrive,
  event,
  newController,
  test,
];

export function createProgram(): Command {
  const program = new Command("outboard")
    .description("Kubernetes controllers that run outside the cluster, as AWS Lambda functions")
    .version(packageVersion())
    .option("--config <file>", "the configuration file", DEFAULT_FILE)
    .option("--deployment <name>", "act on this deployment, without a configuration file")
    .configureHelp({ showGlobalOptions: true })
    .exitOverride();
  for (const register of COMMANDS) register(program);
  return program;
}
