import { X509Certificate } from "node:crypto";
import { homedir } from "node:os";
import { dirname, relative, resolve } from "node:path";
import type * as z from "zod/mini";
import type * as builtIns from "../functions/index.ts";
import { type ControllerSource, controllerSources } from "../shared/config/canary.ts";
import { describeIssue } from "../shared/config/issues.ts";
import { type Config as BaseConfig, type ClusterConfig, configSchema } from "../shared/config/schema.ts";
import { isMissingFile, MB, readText } from "../shared/config/text-file.ts";
import { holdsToken } from "../shared/config/tokens.ts";
import { parseYaml } from "../shared/config/yaml.ts";
import { messageOf, UsageError } from "../shared/errors.ts";
import { HEALTH_CONTROLLER } from "../shared/names.ts";
import type { Controller, WithDryRun } from "../shared/sdk/definition.ts";
import { NEEDED_NOW, tokenProblems, valueAt } from "./config-tokens.ts";
import { checkCanary, requireAlike } from "./controllers/canary.ts";
import { BadController, resolveSource } from "./controllers/module.ts";
import { controllersOf, loadControllers } from "./controllers/registry.ts";

const MAX_LISTED = 10;
const MAX_PROBLEM_LENGTH = 300;

type BuiltIn = typeof builtIns;
type BuiltInSettings = {
  [Name in keyof BuiltIn]?: BuiltIn[Name] extends Controller<infer Settings, infer _> ? WithDryRun<Settings> : never;
};

/** A checked configuration, in which the built-in controllers' settings have their types. */
export type Config = { clusters: (ClusterConfig & BuiltInSettings)[] } & BaseConfig & BuiltInSettings;

export class ConfigError extends UsageError {
  /** All of them. The message lists the first few. */
  readonly problems: string[];

  constructor(file: string, problems: string[], maxLength = MAX_PROBLEM_LENGTH) {
    const listed = problems
      .slice(0, MAX_LISTED)
      .map((problem) => (problem.length > maxLength ? `${problem.slice(0, maxLength)}...` : problem));
    if (problems.length > MAX_LISTED) listed.push(`and ${problems.length - MAX_LISTED} more`);
    super(listed.map((problem) => `${file}: ${problem}`).join("\n"));
    this.problems = problems;
  }
}

export function loadConfig(file: string): Config {
  const data = readData(file);
  if (data === undefined) throw new ConfigError(file, ["is empty; it needs at least a list of clusters, or of groups"]);
  const tokens = tokenProblems(data, true);
  if (tokens.length > 0) throw new ConfigError(file, tokens);
  return parseConfig(withoutAnchorHolders(data), file);
}

/** Checks a configuration that is already data. Paths in it are relative to `file`. */
export function parseConfig(data: unknown, file: string): Config {
  const tokens = tokenProblems(data, false);
  if (tokens.length > 0) throw new ConfigError(file, tokens);
  const sources = sourcesIn(data, file)?.map((each) =>
    typeof each === "string" ? { use: each, canary: undefined } : each,
  );
  const dir = dirname(resolve(file));
  const load = (uses: string[]) => blamingControllers(file, () => loadControllers(uses, dir));
  const find = (use: string) => blamingControllers(file, () => resolveSource(use, dir));
  const config = parseWith(sources && load(sources.map(({ use }) => use)), data, file);
  if (!sources?.some(({ canary }) => canary)) return config;

  // A canary reads its settings by its own schema, which may have further defaults.
  const pairs = sources.flatMap(({ use, canary }) => (canary ? { use, canary } : []));
  const files = pairs.map(({ use, canary }) => ({
    selector: canary.selector,
    stable: find(use),
    next: find(canary.use),
  }));
  const replaced = load(
    config.controllers?.map((each) => files.find(({ stable }) => stable === each)?.next ?? each) ?? [],
  );
  blamingControllers(file, () => requireAlike(files));
  const whole: Config = { ...config, withCanaries: parseWith(replaced, data, file) };
  return { ...whole, canaries: blamingControllers(file, () => files.map((each) => checkCanary(whole, each))) };
}

function parseWith(controllers: string[] | undefined, data: unknown, file: string): Config {
  const all = controllersOf({ controllers });
  const result = configSchema(
    all.filter(({ controller }) => controller.name !== HEALTH_CONTROLLER).map(({ controller }) => controller),
  ).safeParse(data);
  if (!result.success) {
    const whose = ({ path }: z.core.$ZodIssue) => {
      const own = all.find(
        ({ controller, builtIn }) =>
          !builtIn && controller.name === path[path[0] === "clusters" || path[0] === "groups" ? 2 : 0],
      );
      return own ? ` (for the controller in ${relative(dirname(file), own.file)})` : "";
    };
    const describe = (issue: z.core.$ZodIssue) =>
      describeIssue(holdsToken(valueAt(data, issue.path)) ? { ...issue, message: NEEDED_NOW } : issue);
    throw new ConfigError(file, [
      ...new Set(result.error.issues.flatMap((issue) => describe(issue).map((text) => text + whose(issue)))),
    ]);
  }
  if (controllers) result.data.controllers = controllers;
  const pathOf = (path: string) => resolve(dirname(file), path.replace(/^~(?=\/)/, homedir()));
  for (const [i, cluster] of result.data.clusters.entries()) {
    cluster.kubeconfig &&= pathOf(cluster.kubeconfig);
    try {
      cluster.serverCa &&= certificatesIn(
        PEM.test(cluster.serverCa) ? cluster.serverCa : readText(pathOf(cluster.serverCa), MB),
      );
    } catch (error) {
      throw new ConfigError(file, [`clusters[${i}].serverCa: ${messageOf(error)}`]);
    }
  }
  return result.data as Config;
}

/** They come first, because they say which keys there are. */
function sourcesIn(data: unknown, file: string): ControllerSource[] | undefined {
  const sources = controllerSources.safeParse((data as { controllers?: unknown } | null | undefined)?.controllers);
  if (!sources.success) {
    throw new ConfigError(
      file,
      sources.error.issues.flatMap((issue) => describeIssue({ ...issue, path: ["controllers", ...issue.path] })),
    );
  }
  return sources.data;
}

function blamingControllers<T>(file: string, run: () => T): T {
  try {
    return run();
  } catch (error) {
    throw error instanceof BadController
      ? new ConfigError(file, [`controllers: ${error.message}`], 4 * MAX_PROBLEM_LENGTH)
      : error;
  }
}

const PEM = /-----BEGIN /;

/** Only the certificates, because the configuration is deployed and a key may have been saved in the same file. */
function certificatesIn(text: string): string {
  const blocks = text.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g);
  if (!blocks) throw new Error("holds no PEM certificate");
  return blocks.map((block) => new X509Certificate(block).toString()).join("");
}

function readData(file: string): unknown {
  try {
    const [document, another] = parseYaml(readText(file, MB), { maxBytes: MB });
    if (another !== undefined) throw new Error("holds several YAML documents; keep one");
    return document;
  } catch (error) {
    throw new ConfigError(file, [isMissingFile(error) ? "no such file; create it, or name another" : messageOf(error)]);
  }
}

/** Top-level keys that start with `x-` are a place to define anchors. */
function withoutAnchorHolders(value: unknown): unknown {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).filter(([key]) => !key.startsWith("x-")));
}
