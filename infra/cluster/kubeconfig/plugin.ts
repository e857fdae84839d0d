// Runs exec credential plugins, and keeps their answers until they expire or are refused.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { basename, delimiter, isAbsolute, join } from "node:path";
import { isatty } from "node:tty";
import { isMissingFile, MB } from "../../../shared/config/text-file.ts";
import { KUBERNETES_YAML, parseYaml } from "../../../shared/config/yaml.ts";
import { messageOf } from "../../../shared/errors.ts";
import type { Entry } from "./entry.ts";
import { bearer, flawIn, type Proof } from "./proof.ts";
import { type Exec, execCredentialSchema, firstProblem } from "./schema.ts";

/** `outboard local` hands its functions a credential every five seconds, and that must outlast the next one. */
const RENEW_AHEAD_MS = 15_000;

interface Answer {
  proof: Proof;
  expiresAt: number;
}

const plugins = new Map<string, Plugin>();
/** There is one terminal, so plugins that may prompt take turns. */
let terminal: Promise<unknown> = Promise.resolve();

/** Contexts that would run the same command with the same input share it, so that one login serves them all. */
export function pluginFor(user: Entry, exec: Exec, cluster: object | undefined): Plugin {
  // A bare name is looked for on the PATH.
  const command = basename(exec.command) === exec.command ? exec.command : user.path(exec.command);
  const key = JSON.stringify([command, exec, cluster]);
  const plugin = plugins.get(key) ?? new Plugin(user, { ...exec, command }, cluster);
  plugins.set(key, plugin);
  return plugin;
}

class Plugin {
  readonly #user: Entry;
  readonly #exec: Exec;
  readonly #cluster: object | undefined;
  #answer: Answer | undefined;
  #running: Promise<Answer> | undefined;

  constructor(user: Entry, exec: Exec, cluster: object | undefined) {
    this.#user = user;
    this.#exec = exec;
    this.#cluster = cluster;
  }

  /** `refused` is an earlier result that the server no longer takes. */
  async proof(refused?: Proof): Promise<Proof> {
    const kept = this.#answer;
    if (kept && kept.proof !== refused && kept.expiresAt - RENEW_AHEAD_MS > Date.now()) return kept.proof;
    this.#answer = undefined;
    this.#running ??= this.#ask().finally(() => {
      this.#running = undefined;
    });
    this.#answer = await this.#running;
    return this.#answer.proof;
  }

  async #ask(): Promise<Answer> {
    const { command, apiVersion, interactiveMode } = this.#exec;
    const interactive = interactiveMode !== "Never" && isatty(0);
    try {
      if (interactiveMode === "Always" && !interactive) {
        throw new Error("has interactiveMode: Always, and standard input is not a terminal");
      }
      const info = { kind: "ExecCredential", apiVersion, spec: { cluster: this.#cluster, interactive } };
      const start = () => run(this.#exec, info, interactive);
      const output = interactive ? terminal.then(start) : start();
      if (interactive) terminal = output.catch(() => {});
      return parseAnswer(await output, apiVersion);
    } catch (error) {
      throw new Error(this.#user.describe(`its credential plugin ${command} ${messageOf(error)}`));
    }
  }
}

/** No error repeats the plugin's arguments, environment or output, which may all hold credentials. */
async function run({ command, args, env, installHint }: Exec, info: object, interactive: boolean): Promise<string> {
  const own = Object.fromEntries(env.map(({ name, value }) => [name, value]));
  const chunks: Buffer[] = [];
  let [size, code, signal] = [0, 0, null];
  try {
    const child = spawn("PATH" in own ? onOurPath(command) : command, args, {
      env: { ...process.env, ...own, KUBERNETES_EXEC_INFO: JSON.stringify(info) },
      // A plugin prompts, and explains its failures, on stderr.
      stdio: [interactive ? "inherit" : "ignore", "pipe", "inherit"],
    });
    child.stdout.on("data", (chunk: Buffer) => {
      size += chunk.length;
      if (size <= MB) return void chunks.push(chunk);
      child.stdout.destroy();
      child.kill("SIGKILL");
    });
    [code, signal] = await once(child, "close");
  } catch (error) {
    if (isMissingFile(error)) throw new Error(`was not found${installHint ? `\n${installHint.trim()}` : ""}`);
    throw new Error(`could not be started: ${(error as NodeJS.ErrnoException).code}`);
  }
  if (size > MB) throw new Error("printed more than 1 MB");
  if (code !== 0) throw new Error(signal ? `was ended by ${signal}` : `failed with exit code ${code}`);
  return Buffer.concat(chunks).toString();
}

/** kubectl looks on its own PATH, where Node would look on the one that the plugin is given. */
function onOurPath(command: string): string {
  if (isAbsolute(command)) return command;
  const folders = process.env.PATH?.split(delimiter).filter((folder) => isAbsolute(folder)) ?? [];
  return folders.map((folder) => join(folder, command)).find((path) => existsSync(path)) ?? command;
}

function parseAnswer(output: string, apiVersion: string): Answer {
  const wrong = (problem: string) => new Error(`printed no usable ExecCredential: ${problem}`);
  let data: unknown;
  try {
    [data = null] = parseYaml(output, KUBERNETES_YAML);
  } catch (error) {
    throw wrong(messageOf(error));
  }
  const result = execCredentialSchema.safeParse(data);
  if (!result.success) throw wrong(firstProblem(result.error));
  if (result.data.apiVersion !== apiVersion) throw wrong(`apiVersion must be ${apiVersion}, as in the kubeconfig`);
  const { token, clientCertificateData: cert, clientKeyData: key, expirationTimestamp } = result.data.status;
  const proof = { authorization: bearer(token), cert, key: cert && key };
  const flaw = proof.authorization || cert ? flawIn(proof) : "its status has no token and no client certificate";
  if (flaw) throw wrong(flaw);
  return { proof, expiresAt: expirationTimestamp ? Date.parse(expirationTimestamp) : Number.POSITIVE_INFINITY };
}
