// The deployment that a command acts on.
import { GetCallerIdentityCommand, STSClient } from "@aws-sdk/client-sts";
import type { Command } from "commander";
import { describeDeployment } from "../infra/cluster/profile.ts";
import { loadConfig } from "../infra/config.ts";
import { findRunning } from "../infra/local/running.ts";
import { type AwsOptions, errorName, withDeadlines } from "../shared/aws/client.ts";
import { Table } from "../shared/aws/table.ts";
import type { ClusterConfig, Config } from "../shared/config/schema.ts";
import { messageOf, UsageError } from "../shared/errors.ts";
import { Credentials } from "../shared/fleet/credentials.ts";
import type { Description } from "../shared/fleet/description.ts";
import { awsOwner, localOwner, resourceNames } from "../shared/names.ts";
import { warn } from "../shared/terminal.ts";
import { deployedDescription } from "./functions.ts";

export interface TargetOptions {
  config: string;
  local?: boolean;
  json?: boolean;
}

export interface Target {
  /** What is deployed. Only if that could not be had is it the file's. */
  config: Config;
  description: Description;
  /** The operator's file, which may be older or newer. */
  file: Config;
  /** Why the deployment could not be asked for its configuration, if so. */
  unconfirmed: string | undefined;
  names: ReturnType<typeof resourceNames>;
  local: boolean;
  /** For any SDK client. On AWS it is empty: the SDK finds the operator's profile and region itself. */
  aws: AwsOptions;
  table: Table;
  credentials: Credentials;
}

/** A command that acts on the deployed stack, or with `--local` on the running `outboard local`. */
export function operating(program: Command, name: string, description: string): Command {
  return program.command(name).description(description).option("--local", "act on the running outboard local");
}

export const JSON_OPTION = ["--json", "print JSON"] as const;

/** Wraps the action of an `operating` command. */
export function withTarget<Options>(action: (target: Target, options: Options & TargetOptions) => Promise<void>) {
  return async (_: unknown, command: Command) => {
    const options = command.optsWithGlobals() as Options & TargetOptions;
    const target = await openTarget(options);
    await action(target, options).catch((error: unknown) => {
      throw isMissing(error) ? notDeployed(target.config, error) : error;
    });
  };
}

const isMissing = (error: unknown) => /^(ResourceNotFoundException|QueueDoesNotExist)$/.test(errorName(error));

function notDeployed({ name }: Config, error: unknown): Error {
  return new Error(`${messageOf(error)}; is ${name} deployed from this configuration, in this account and region?`);
}

/** For a command that takes things away, which must know what the deployment uses. */
export function requireConfirmed({ unconfirmed }: Target): void {
  if (unconfirmed) throw new Error("this command has to know the deployed configuration; deploy this version first");
}

/** How the operator reaches a cluster. One that the file lacks must not get the current context by accident. */
export function accessTo({ file }: Target, name: string): ClusterConfig {
  const cluster = file.clusters.find((each) => each.name === name);
  if (cluster) return cluster;
  throw new UsageError(`cluster ${name} is deployed, but the file lacks it, and so its kubeconfig; use a newer file`);
}

async function openTarget({ config: file, local = false }: TargetOptions): Promise<Target> {
  const written = loadConfig(file);
  const aws = local ? await findRunning(file) : {};
  if (!aws) throw new Error(`no outboard local is running with ${file}; start it, or leave out --local`);
  const names = resourceNames(written.name);
  let unconfirmed: string | undefined;
  const description = await deployedDescription({ aws, names }).catch((error: unknown) => {
    if (isMissing(error)) throw notDeployed(written, error);
    // A pause must work even when no function does.
    unconfirmed = messageOf(error);
    warn(`could not ask the deployment for its configuration, so ${file} stands in, and may differ: ${unconfirmed}`);
    return describeDeployment(written);
  });
  return {
    config: description.config,
    description,
    file: written,
    unconfirmed,
    names,
    local,
    aws,
    table: new Table(names.table, aws),
    credentials: new Credentials(written.name, aws),
  };
}

export const regionOf = (aws: AwsOptions) => new STSClient(aws).config.region();

export async function identityOf({ aws }: Target) {
  const sts = new STSClient(withDeadlines(aws));
  const [, partition = "aws", , , account = ""] =
    (await sts.send(new GetCallerIdentityCommand())).Arn?.split(":") ?? [];
  return { partition, account, region: await regionOf(aws) };
}

/** How markers name the deployment. */
export async function ownerOf(target: Target): Promise<string> {
  if (target.local) return localOwner(target.config.name);
  const { account, region } = await identityOf(target);
  return awsOwner(account, region, target.config.name);
}
