import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { messageOf } from "../../shared/errors.ts";
import { pause } from "../../shared/time.ts";

// The shell ends its child when our end of the pipe closes, so nothing outlives us even after SIGKILL.
const WATCHDOG = `exec 3<&0; "$@" 3<&- </dev/null & child=$!
{ read -r _ <&3; kill -KILL $child; } >/dev/null 2>&1 & guard=$!
wait $child; status=$?; kill $guard 2>/dev/null; exit $status`;

/** A background program that cannot be left behind. */
export class Child {
  readonly #name: string;
  readonly #process: ChildProcess;
  readonly #exited: Promise<unknown>;
  #output = "";

  constructor(name: string, command: string, args: string[], options: { cwd?: string; env?: NodeJS.ProcessEnv } = {}) {
    this.#name = name;
    // In a group of its own, so that Ctrl-C reaches only us and we stop things in order.
    this.#process = spawn("sh", ["-c", WATCHDOG, "sh", command, ...args], { ...options, detached: true });
    this.#exited = once(this.#process, "exit");
    for (const stream of [this.#process.stdout, this.#process.stderr]) {
      stream?.on("data", (chunk) => {
        this.#output = (this.#output + chunk).slice(-4000);
      });
    }
  }

  /** Waits until `probe` stops throwing. */
  async ready(probe: () => Promise<unknown>): Promise<this> {
    for (const deadline = Date.now() + 120_000; ; await pause(100)) {
      try {
        await probe();
        return this;
      } catch (error) {
        if (this.#process.exitCode === null && Date.now() < deadline) continue;
        await this.stop();
        throw new Error(`${this.#name} did not start: ${messageOf(error)}\n${this.#output}`);
      }
    }
  }

  async stop(): Promise<void> {
    this.#process.stdin?.destroy();
    await this.#exited;
  }
}
