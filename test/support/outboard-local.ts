import { spawn } from "node:child_process";
import { once } from "node:events";
import { findRunning } from "../../infra/local/running.ts";
import { packagePath } from "../../infra/root.ts";
import { OFFLINE_ENV } from "../../infra/testing/offline.ts";
import { until } from "../../infra/testing/wait.ts";
import { Table } from "../../shared/aws/table.ts";

/** Starts the real command, and resolves once it says that it is ready. */
export async function startLocal(file: string, args: string[] = [], script = packagePath("cli/main.ts"), env = {}) {
  const child = spawn(process.execPath, [script, "local", "--config", file, ...args], {
    env: { ...process.env, ...OFFLINE_ENV, ...env },
  });
  const exited = once(child, "exit");
  const run = {
    pid: child.pid,
    output: "",
    table: undefined as Table,
    async stop(signal: NodeJS.Signals = "SIGTERM") {
      child.kill(signal);
      return (await exited)[0];
    },
    [Symbol.asyncDispose]: () => run.stop(),
  };
  for (const stream of [child.stdout, child.stderr]) {
    stream.on("data", (chunk) => {
      run.output += chunk;
    });
  }
  await until("outboard local is ready", () => {
    if (child.exitCode !== null) throw new Error(`outboard local exited:\n${run.output}`);
    return run.output.includes("outboard: ready\n");
  });
  run.table = new Table("outboard", await findRunning(file));
  return run;
}
