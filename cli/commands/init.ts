import { existsSync, writeFileSync } from "node:fs";
import { dirname, relative, resolve } from "node:path";
import type { Command } from "commander";
import { stringify } from "yaml";
import { eksContextOf } from "../../infra/cluster/eks-context.ts";
import { endpointOf, loadKubeconfig, withKube } from "../../infra/cluster/kubeconfig.ts";
import { parseConfig } from "../../infra/config.ts";
import { UsageError } from "../../shared/errors.ts";
import { KubeClient } from "../../shared/kube/client.ts";
import { say, warn } from "../../shared/terminal.ts";
import { pluginsOf } from "../plugins.ts";

const HEADER = `# Every key is described in docs/reference/configuration.md of the outboard-k8s package.
# dryRun keeps a controller from acting beside the one that the cluster has now. To switch over, see docs/guides/migration.md.
`;

interface Options {
  kubeconfig?: string;
  context?: string[];
  name: string;
  force?: boolean;
}

export function init(program: Command): void {
  program
    .command("init")
    .description("write a configuration file from a kubeconfig")
    .option("--kubeconfig <file>", "the kubeconfig, if not the one that kubectl would use")
    .option("--context <names...>", "the contexts to add, if not the current one")
    .option("--name <name>", "the deployment's name", "outboard")
    .option("--force", "overwrite the file")
    .action((options: Options) => run(program.opts().config, options));
}

async function run(file: string, { kubeconfig, context: contexts, name, force }: Options): Promise<void> {
  if (existsSync(file) && !force) throw new UsageError(`${file} exists; name another with --config, or use --force`);
  const clusters: { name: string }[] = [];
  for (const context of new Set(contexts ?? [undefined])) {
    const entry = await describe(kubeconfig, context);
    const isTaken = clusters.some((other) => other.name === entry.name);
    const path = kubeconfig && relative(dirname(resolve(file)), resolve(kubeconfig));
    const { name: own, ...rest } = entry;
    clusters.push({ name: isTaken ? `${own}-${clusters.length + 1}` : own, ...{ kubeconfig: path }, ...rest });
  }
  const text = HEADER + stringify({ name, clusters });
  parseConfig(JSON.parse(JSON.stringify({ name, clusters })), file);
  writeFileSync(file, text);
  say(`Wrote ${file}. Check it, deploy it, and then run outboard connect.`);
}

async function describe(file: string | undefined, wanted: string | undefined) {
  const kubeconfig = loadKubeconfig({ kubeconfig: file, context: wanted });
  const context = kubeconfig.context.name;
  const found = eksContextOf(kubeconfig);
  const { name: eks, region, account } = found ?? {};
  const words = (eks ?? context.split("@").at(-1) ?? "")
    .toLowerCase()
    .slice(0, 44)
    .match(/[a-z0-9]+/g);
  const entry = { name: words?.join("-") ?? "cluster", context, eks, eksAccount: eks && account, region };
  if (found && !eks)
    warn(`${entry.name}: this is an EKS cluster, but the kubeconfig does not name it; add "eks: CLUSTER"`);
  const suggest = async (kube: KubeClient) => {
    const suggested: Record<string, object | undefined> = {};
    for (const { controller, init } of await pluginsOf({}))
      suggested[controller] = await init?.(kube, (text) => warn(`${entry.name}: ${text}`));
    return { ...entry, ...suggested };
  };
  try {
    return await withKube(await endpointOf(kubeconfig), suggest);
  } catch (error) {
    if (error instanceof UsageError) throw error;
    // Each controller says what it could not find out.
    return suggest(new KubeClient(() => Promise.reject(error)));
  }
}
