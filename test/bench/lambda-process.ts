// A function whose environments are processes under Lambda's limits, so that their memory and open files can be read.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createInterface } from "node:readline";

/** Lambda gives a whole vCPU at this much memory, and a share of one below. */
export const MB_PER_VCPU = 1769;

const RUNTIME = `
const { handler } = require(process.env.LAMBDA_TASK_ROOT + "/index.cjs");
process.on("disconnect", () => process.exit());
process.on("message", async ({ event, deadline }) => {
  const context = { memoryLimitInMB: process.argv[1], getRemainingTimeInMillis: () => deadline - Date.now() };
  process.send(await handler(event, context).then((result) => ({ result }), (error) => ({ error: error.message })));
});`;

/** Of one process, with all its threads. */
export function cpuSeconds(pid: number): number {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ");
  return (Number(fields[11]) + Number(fields[12])) / 100;
}

export function descendantsOf(pid: number): number[] {
  const children = readdirSync(`/proc/${pid}/task`).flatMap((task) =>
    readFileSync(`/proc/${pid}/task/${task}/children`, "utf8").split(" ").filter(Boolean).map(Number),
  );
  return children.flatMap((child) => [child, ...descendantsOf(child)]);
}

/** Runs `start`, and gives its result with a function that finds a process by name among those that it started. */
export async function tracked<T>(start: () => Promise<T>) {
  const before = descendantsOf(process.pid);
  const result = await start();
  const added = descendantsOf(process.pid).filter((pid) => !before.includes(pid));
  const pidOf = (name: string) => added.find((pid) => readFileSync(`/proc/${pid}/comm`, "utf8").startsWith(name));
  return [result, pidOf] as const;
}

/** It stands in for a `LocalFunction`. */
export class LambdaProcess {
  readonly spec;
  readonly busy = new Set();
  invocations = 0;
  busyMs = 0;
  /** The most that any of its environments has had. */
  readonly peak = { megabytes: 0, files: 0, cpuSeconds: 0 };
  /** Warnings, errors and crashes. */
  readonly complaints: string[] = [];
  #warm = [];

  constructor(spec) {
    this.spec = spec;
  }

  async invoke(event) {
    const child = this.#warm.pop() ?? this.#spawn();
    this.busy.add(child);
    this.invocations++;
    const sampler = setInterval(() => this.#sample(child), 500);
    const ended = new AbortController();
    try {
      child.send({ event, deadline: Date.now() + 1000 * this.spec.timeoutSeconds });
      const died = once(child, "exit", ended).then(() => [{ error: "the process ended" }]);
      const [{ result, error }] = await Promise.race([once(child, "message", ended), died]);
      if (error) throw new Error(error);
      this.#sample(child);
      this.#warm.push(child);
      return result;
    } finally {
      ended.abort();
      clearInterval(sampler);
      this.busy.delete(child);
    }
  }

  async kill() {
    for (const child of [...this.#warm.splice(0), ...this.busy]) {
      this.#sample(child);
      child.kill("SIGKILL");
    }
  }

  #spawn() {
    const { memorySize, environment, dir } = this.spec;
    const heap = [
      `--max-old-space-size=${Math.floor(memorySize * 0.9)}`,
      `--max-semi-space-size=${Math.floor(memorySize * 0.05)}`,
    ];
    const command = [process.execPath, ...heap, "-e", RUNTIME, String(memorySize)];
    const child = spawn("/bin/sh", ["-c", 'ulimit -n 1024 && exec "$@"', "sh", ...command], {
      env: { ...environment, LAMBDA_TASK_ROOT: dir },
      stdio: ["ignore", "ignore", "pipe", "ipc"],
    });
    createInterface({ input: child.stderr }).on("line", (line) => this.complaints.push(line));
    return child;
  }

  #sample({ pid }) {
    try {
      const megabytes = Number.parseInt(readFileSync(`/proc/${pid}/status`, "utf8").split("VmHWM:")[1], 10) / 1024;
      const now = { megabytes, files: readdirSync(`/proc/${pid}/fd`).length, cpuSeconds: cpuSeconds(pid) };
      for (const [name, value] of Object.entries(now)) this.peak[name] = Math.max(this.peak[name], value || 0);
    } catch {
      // It has ended.
    }
  }
}
