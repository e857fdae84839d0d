// The deployment that a command acts on.
import { GetCallerIdentityCommand, STSClient } from "@aws-sdk/client-sts";
import type { Command } from "commander";
import { findRunning } from "../infra/local/running.ts";
import { type AwsOptions, errorName, withDeadlines } from "../shared/aws/client.ts";
import { Table } from "../shared/aws/table.ts";
import { loadConfig } from "../shared/config/load.ts";
import type { Config } from "../shared/config/schema.ts";
import { messageOf } from "../shared/errors.ts";
import { Credentials } from "../shared/fleet/credentials.ts";
import { awsOwner, localOwner, resourceNames } from "../shared/names.ts";

export interface TargetOptions {
  config: string;
  local?: boolean;
  json?: boolean;
}

export interface Target {
  config: Config;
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
      if (!/^(ResourceNotFoundException|QueueDoesNotExist)$/.test(errorName(error))) throw error;
      const hint = `is ${target.config.name} deployed from this configuration, in this account and region?`;
      throw new Error(`${messageOf(error)}; ${hint}`);
    });
  };
}

async function openTarget({ config: file, local = false }: TargetOptions): Promise<Target> {
  const config = loadConfig(file);
  const aws = local ? await findRunning(file) : {};
  if (!aws) throw new Error(`no outboard local is running with ${file}; start it, or leave out --local`);
  const names = resourceNames(config.name);
  return {
    config,
    names,
    local,
    aws,
    table: new Table(names.table, aws),
    credentials: new Credentials(config.name, aws),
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
