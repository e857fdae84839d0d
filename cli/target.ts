// The deployment that a command acts on.

import { existsSync } from "node:fs";
import type { Command } from "commander";
import { describeDeployment } from "../infra/cluster/describe.ts";
import type { Source } from "../infra/cluster/kubeconfig/files.ts";
import { loadConfig, parseConfig } from "../infra/config.ts";
import { LOCAL_CREDENTIALS } from "../infra/local/call.ts";
import { findRunning } from "../infra/local/running.ts";
import { mapSettings, publicForm, withPrivateSettings } from "../infra/private-settings.ts";
import { packageVersion } from "../infra/root.ts";
import type { AwsOptions } from "../shared/aws/client.ts";
import { Table } from "../shared/aws/table.ts";
import { differences } from "../shared/config/drift.ts";
import type { Config } from "../shared/config/schema.ts";
import { messageOf, UsageError } from "../shared/errors.ts";
import { Credentials } from "../shared/fleet/credentials.ts";
import type { Description } from "../shared/fleet/description.ts";
import { MemberStore } from "../shared/fleet/member-store.ts";
import { type Member, resolveFleet } from "../shared/fleet/members.ts";
import { resourceNames } from "../shared/names.ts";
import { warn } from "../shared/terminal.ts";
import { describeError, isMissing, isSignedOut, regionOf, type Tried } from "./aws-errors.ts";
import { configOf, deployedDescription } from "./functions.ts";

export const DEFAULT_FILE = "outboard.yaml";

export interface TargetOptions extends Partial<Source> {
  config?: string;
  deployment?: string;
  cluster?: string | undefined;
  local?: boolean;
  json?: boolean;
}

export interface Target extends Tried {
  /** What is deployed. Only if that could not be had is it the file's. */
  config: Config;
  description: Description;
  /** The operator's file, which may be older or newer. There is none with `--deployment` alone. */
  file: Config | undefined;
  /** Why the deployment could not be asked for its configuration, if so. */
  unconfirmed: string | undefined;
  names: ReturnType<typeof resourceNames>;
  /** For any SDK client. On AWS it is empty: the SDK finds the operator's profile and region itself. */
  aws: AwsOptions;
  table: Table;
  credentials: Credentials;
  /** The clusters that have joined, as they were when the command began. `config` and `description` have them too. */
  members: ReadonlyMap<string, Member>;
  memberStore: MemberStore;
  /** What `--kubeconfig` and `--context` say of one cluster. */
  access: (Source & { name: string }) | undefined;
}

/** A command that acts on the deployed stack, or with `--local` on the running `outboard local`. */
export function operating(program: Command, name: string, description: string): Command {
  return program.command(name).description(description).option("--local", "act on the running outboard local");
}

/** For a command that looks into a cluster as the operator. */
export function withKubeconfig(command: Command): Command {
  return command
    .option("--kubeconfig <file>", "the cluster's kubeconfig, in place of the configuration's")
    .option("--context <name>", "the cluster's context, in place of the configuration's");
}

export const JSON_OPTION = ["--json", "print JSON"] as const;

/** Wraps the action of an `operating` command. With `evenBlind` it runs with neither a description nor a file. */
export function withTarget<Options>(
  action: (target: Target, options: Options & TargetOptions, ...args: string[]) => Promise<void>,
  { evenBlind = false } = {},
) {
  return async (...given: unknown[]) => {
    const command = given.at(-1) as Command;
    const options = optionsOf(command) as Options & TargetOptions;
    const { file, ...tried } = await locate(options);
    await explainingAws(tried, async () =>
      action(await openTarget(tried, file, options, evenBlind), options, ...command.args),
    );
  };
}

/** `config` is set only if it was typed. */
export function optionsOf(command: Command): TargetOptions {
  const { config, ...options } = command.optsWithGlobals();
  return command.getOptionValueSourceWithGlobals("config") === "default" ? options : { ...options, config };
}

export async function explainingAws<T>(tried: Tried, run: () => Promise<T>): Promise<T> {
  try {
    return await run();
  } catch (error) {
    throw error instanceof UsageError ? error : new Error(await describeError(error, tried), { cause: error });
  }
}

/** Which deployment is meant, and the operator's file if there is one. It calls nothing on AWS. */
export async function locate({ config, deployment, local = false }: TargetOptions) {
  const path = config ?? (deployment === undefined ? DEFAULT_FILE : undefined);
  if (path && !config && !existsSync(path)) {
    throw new UsageError(`${path}: no such file; name one with --config, or work without one with --deployment NAME`);
  }
  const file = path === undefined ? undefined : loadConfig(path);
  if (file && (deployment ?? file.name) !== file.name)
    throw new UsageError(`${path} is for the deployment ${file.name}, not ${deployment}; leave out one of the two`);
  if (local && !path) throw new UsageError("--local finds outboard local by its file, so use --config");
  const aws = local && path ? await findRunning(path) : {};
  if (!aws) throw new Error(`no outboard local is running with ${path}; start it, or leave out --local`);
  return { file, name: (file ?? emptyDeployment(deployment)).name, aws, local };
}

export function emptyDeployment(name: string | undefined): Config {
  return { ...parseConfig({ name, clusters: [{ name: "none" }] }, "--deployment"), clusters: [] };
}

export async function openTarget(
  tried: Tried,
  file: Config | undefined,
  options: TargetOptions,
  evenBlind = false,
): Promise<Target> {
  const { name, aws } = tried;
  const names = resourceNames(name);
  let unconfirmed: string | undefined;
  const description = await deployedDescription({ aws, names }).catch(async (error: unknown) => {
    if (isMissing(error) || isSignedOut(error) || !(file || evenBlind)) throw error;
    // A pause must work even when no function does.
    unconfirmed = messageOf(error);
    const instead = file ? "the file stands in, and may differ" : "its clusters and controllers are not known";
    warn(`could not ask the deployment for its configuration, so ${instead}: ${unconfirmed}`);
    return { ...describeDeployment(file ?? emptyDeployment(name)), region: await regionOf(aws) };
  });
  if (description.version !== packageVersion()) {
    warn(
      `this is version ${packageVersion()}, but ${name} runs ${description.version}; use that one, or deploy this one`,
    );
  }
  const table = new Table(names.table, aws);
  const memberStore = new MemberStore(name, table, aws);
  const members = await memberStore.all({ hasGroups: Boolean(description.config.groups?.length) });
  const config = file ? await withOwnSettings({ aws, names }, description, file) : description.config;
  const credentials = new Credentials(name, aws, description.keyArn);
  const fleet = withMembers({ config, description }, members);
  const access = accessFrom(options, fleet.config);
  return { ...tried, ...fleet, file, unconfirmed, names, table, credentials, memberStore, access };
}

export function withMembers(
  { config, description }: Pick<Target, "config" | "description">,
  members: Target["members"],
) {
  const resolved = (each: Config) => resolveFleet(each, members, description.region);
  return { members, config: resolved(config), description: { ...description, config: resolved(description.config) } };
}

/** For a deployment that no longer exists. Its table is empty, and no call leaves this process. */
export function offlineTarget(file: Config, options: TargetOptions): Target {
  const handle = async () => ({ response: { statusCode: 200, headers: {}, body: Buffer.from("{}") } });
  const aws = { region: "us-east-1", credentials: LOCAL_CREDENTIALS, requestHandler: { handle } };
  const { name } = file;
  const names = resourceNames(name);
  const table = new Table(names.table, aws);
  const stores = { table, credentials: new Credentials(name, aws), memberStore: new MemberStore(name, table, aws) };
  const known = { config: file, file, description: describeDeployment(file), unconfirmed: undefined };
  return { name, names, aws, local: true, ...stores, ...known, members: new Map(), access: accessFrom(options, file) };
}

/** The commands of a user's controller may read its settings, which only the file and its own function have. */
async function withOwnSettings(deployment: Pick<Target, "aws" | "names">, description: Description, file: Config) {
  const changed = differences(publicForm(file), description.config).map(({ key }) => key.split("."));
  let { config } = description;
  for (const name of description.withOwnCli.filter((each) => withPrivateSettings(file).includes(each))) {
    const isSame = !changed.some(
      (path) => path.includes(name) || (/^(clusters|groups)$/.test(path[0] ?? "") && path.length === 2),
    );
    // A read-only operator may not invoke the function, and `doctor` reports the difference.
    const source = isSame ? file : await configOf(deployment, name).catch(() => file);
    config = mapSettings(config, [name], (hidden, _, where) => {
      const holders: Record<string, unknown>[] = where ? (source[where[0]] ?? []) : [source];
      return holders.find((each) => !where || each.name === where[1])?.[name] ?? hidden;
    });
  }
  return config;
}

function accessFrom({ kubeconfig, context, cluster }: TargetOptions, { clusters }: Config): Target["access"] {
  if (kubeconfig === undefined && context === undefined) return undefined;
  const name = cluster ?? (clusters.length === 1 ? clusters[0]?.name : undefined);
  if (!name) throw new UsageError("--kubeconfig and --context lead to one cluster, so name it with --cluster");
  return { name, ...(kubeconfig !== undefined && { kubeconfig }), ...(context !== undefined && { context }) };
}

/** For a command that takes things away, which must know what the deployment uses. */
export function requireConfirmed({ unconfirmed }: Target): void {
  if (unconfirmed)
    throw new Error("this command has to know the deployed configuration; outboard doctor says why it is not given");
}

/** How the operator reaches a cluster, if they have said. None gets the current context by accident. */
export function knownAccessTo({ file, access }: Target, name: string): Source | undefined {
  const written = file?.clusters.find((each) => each.name === name);
  return access?.name === name ? { ...written, ...access } : written;
}

export function accessTo(target: Target, name: string): Source {
  const access = knownAccessTo(target, name);
  if (access) return access;
  throw new UsageError(
    target.file && target.config.clusters.some((each) => each.name === name && !each.joined)
      ? `cluster ${name} is deployed, but the file lacks it, and so its kubeconfig; use a newer file, or --context`
      : `${target.file ? "the file does not list it, so" : "without a file,"} say how you reach the cluster: --cluster ${name} --context NAME`,
  );
}

/** How markers name the deployment. */
export function ownerOf({ description: { owner } }: Target): string {
  if (!owner) throw new Error("the deployment does not say how markers name it");
  return owner;
}
