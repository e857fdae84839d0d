// The CDK app: `cdk deploy -c config=PATH`.
import { resolve } from "node:path";
import { App } from "aws-cdk-lib";
import { UsageError } from "../shared/errors.ts";
import { printable } from "../shared/text.ts";
import { loadConfig } from "./config.ts";
import { OutboardStack } from "./stack/stack.ts";

try {
  const app = new App();
  // npm runs scripts in the project's root, but a relative path means where the user typed the command.
  const file = resolve(process.env.INIT_CWD ?? "", app.node.tryGetContext("config") ?? "outboard.yaml");
  new OutboardStack(app, { config: loadConfig(file) });
} catch (error) {
  if (!(error instanceof UsageError)) throw error;
  console.error(printable(error.message, { lines: true }));
  process.exitCode = 2;
}
