// What controllers add to the CLI.

import { extname } from "node:path";
import { runningIn } from "../infra/cluster/profile.ts";
import { loadModule } from "../infra/controllers/module.ts";
import { blame, controllersOf, fileOf, type Registered } from "../infra/controllers/registry.ts";
import { State } from "../shared/aws/state.ts";
import type { ClusterConfig, Config } from "../shared/config/schema.ts";
import { Ec2 } from "../shared/ec2/client.ts";
import { messageOf } from "../shared/errors.ts";
import { type KnownAddresses, knownAddressesKey } from "../shared/fleet/address.ts";
import { pinKey } from "../shared/fleet/pin.ts";
import type { KubeClient } from "../shared/kube/client.ts";
import { kebab } from "../shared/names.ts";
import type { Cli, CliContext, Options, Report } from "../shared/sdk/cli.ts";
import { FLEET } from "../shared/sdk/key.ts";
import { warn } from "../shared/terminal.ts";
import { regionOf } from "./aws-errors.ts";
import { confirm } from "./confirm.ts";
import { Queues } from "./queues.ts";
import type { Target } from "./target.ts";

export interface Plugin extends Cli {
  controller: string;
}

const loaded = new Map<string, Promise<Plugin>>();

export function pluginsOf(config: Pick<Config, "controllers">): Promise<Plugin[]> {
  return Promise.all(
    controllersOf(config).flatMap((registered) => {
      const { file, controller } = registered;
      if (controller.cli && !loaded.has(file)) loaded.set(file, load(registered, controller.cli));
      return loaded.get(file) ?? [];
    }),
  );
}

async function load(registered: Registered, path: string): Promise<Plugin> {
  const controller = registered.controller.name;
  // An installed package has the built-in ones compiled, like this file.
  const ours = `../functions/${kebab(controller)}/${path.replace(/\.ts$/, extname(import.meta.filename))}`;
  const cli: unknown = registered.builtIn
    ? (await import(ours)).default
    : loadModule(fileOf(registered, path)).exported;
  if (typeof cli !== "object" || cli === null)
    throw blame(registered, `the default export of ${path} must be defineCli({ ... })`);
  return { ...cli, controller };
}

export async function whereIs({ config, table, aws }: Target, cluster: string) {
  const known =
    config.clusters.find(({ name }) => name === cluster) ??
    (await table.get<KnownAddresses>(knownAddressesKey(cluster)));
  const { region = await regionOf(aws), roleArn, eks, eksAccount } = known ?? {};
  return { region, roleArn, eks, eksAccount };
}

export async function ec2Of(target: Target, cluster: string): Promise<Ec2> {
  const { region, roleArn } = await whereIs(target, cluster);
  return new Ec2(region, roleArn, { aws: target.aws });
}

export function contextFor(target: Target, { controller }: Plugin): CliContext {
  const { config, table, aws, credentials } = target;
  return {
    config,
    table,
    aws,
    state: (cluster = FLEET) => new State(table, controller, cluster),
    whereIs: (cluster) => whereIs(target, cluster),
    ec2: (cluster) => ec2Of(target, cluster),
    resync: async () => void (await new Queues(target).resync({ controller })),
    confirm,
    isConnected: async (cluster) => (await credentials.read(cluster)).state !== "disconnected",
    isKnown: async (cluster) => (await table.get(pinKey(cluster))) !== undefined,
  };
}

/** The deployed controllers of the operator's own whose hooks cannot be run, because no file at hand names their code. */
export function withoutCode({
  description,
  file = {},
}: Pick<Target, "description"> & { file?: Pick<Config, "controllers"> }): string[] {
  const known = controllersOf(file).map(({ controller }) => controller.name);
  return description.withOwnCli.filter((name) => !known.includes(name));
}

/** Asks each controller, and joins the answers. */
export async function fromEach<T>(
  target: Target,
  ask: (plugin: Plugin, context: CliContext) => Promise<T[]> | undefined,
): Promise<T[]> {
  const plugins = await pluginsOf(target.file ?? {});
  return (await Promise.all(plugins.map((plugin) => ask(plugin, contextFor(target, plugin)) ?? []))).flat();
}

/** Throws if a controller that would act in the cluster finds another at the same job. */
export async function requireNoObjection(config: Config, cluster: ClusterConfig, kube: KubeClient): Promise<void> {
  const acting = runningIn(cluster, config).filter(({ enabled }) => !enabled.settings.dryRun);
  for (const { controller, objections } of await pluginsOf(config)) {
    if (!acting.some((each) => each.controller.name === controller)) continue;
    const [objection] = (await objections?.(cluster, kube)) ?? [];
    if (objection) throw new Error(objection);
  }
}

/** A command's report, with the sections that controllers add to it. One that fails is left out. */
export async function withSections(target: Target, command: string, options: Options, report: Report): Promise<Report> {
  const sections = await fromEach(target, async ({ sections, controller }, context) => {
    try {
      return sections && Object.hasOwn(sections, command)
        ? [(await sections[command]?.(context, options)) ?? []].flat()
        : [];
    } catch (error) {
      warn(`${controller} could not add its part: ${messageOf(error)}`);
      process.exitCode = 1;
      return [];
    }
  });
  const text = [report, ...sections]
    .map((each) => each.text)
    .filter(Boolean)
    .join("\n\n");
  return { data: Object.assign(report.data, ...sections.map(({ data }) => data)), text };
}
