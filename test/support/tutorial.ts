// Runs the tutorial's commands as they are written, one after another, in a copy of the repository.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { packagePath } from "../../infra/root.ts";
import { OFFLINE_ENV } from "../../infra/testing/offline.ts";
import { kubernetesTool } from "../../infra/toolchain/tools.mjs";
import { commandsOf } from "../docs/markdown.ts";

/** What a clone would hold, were everything committed. */
export function copyRepository(to: string): void {
  const args = ["ls-files", "--cached", "--others", "--exclude-standard"];
  const files = execFileSync("git", args, { cwd: packagePath(), encoding: "utf8" }).trim().split("\n");
  for (const file of files.filter((each) => existsSync(packagePath(each)))) cpSync(packagePath(file), join(to, file));
}

export class Tutorial {
  /** The commands that have not run yet. */
  readonly left = commandsOf("docs/tutorial.md");
  readonly dir: string;
  /** They hold for the commands after them. */
  readonly #exports: string[] = [];

  constructor(dir: string) {
    this.dir = dir;
    copyRepository(dir);
    symlinkSync(packagePath("node_modules"), join(dir, "node_modules"));
  }

  /** Starts the next command, which has to hold `words`. */
  start(words: string, more = {}, input = "") {
    const command = this.left.shift() ?? "";
    assert.ok(command.includes(words), `the tutorial's next command is ${command}, and not ${words}`);
    const inherited = Object.entries(process.env).filter(([name]) => !/^(VITEST|npm_|INIT_CWD)/.test(name));
    const PATH = `${process.env.PATH}:${dirname(kubernetesTool("kubectl"))}`;
    const env = { ...Object.fromEntries(inherited), ...OFFLINE_ENV, PATH, NO_COLOR: "1", ...more };
    const isExport = command.startsWith("export ");
    const script = [...this.#exports, isExport ? command : `exec ${command}`].join("\n");
    if (isExport) this.#exports.push(command);
    const child = spawn("bash", ["-ec", script], { cwd: this.dir, env });
    const result = { code: undefined, stdout: "", stderr: "" };
    for (const stream of ["stdout", "stderr"]) child[stream].on("data", (chunk) => (result[stream] += chunk));
    child.stdin.on("error", () => {}).end(input);
    const ended = once(child, "close").then(([code]) => Object.assign(result, { code }));
    return { result, ended, interrupt: () => child.kill("SIGINT") && ended };
  }

  run(words: string, env = {}, input = "") {
    return this.start(words, env, input).ended;
  }

  /** Gives its output, and fails unless it succeeds. */
  async output(words: string, env = {}) {
    const { code, stdout, stderr } = await this.run(words, env);
    assert.equal(code, 0, stdout + stderr);
    return stdout;
  }
}
