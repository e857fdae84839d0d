import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import type { Command } from "commander";
import { checkCrds, Rejected } from "../../infra/cluster/install.ts";
import { inCluster, loadKubeconfig } from "../../infra/cluster/kubeconfig.ts";
import { describeSkipped, installationOf } from "../../infra/cluster/manifests.ts";
import { loadConfig } from "../../infra/config.ts";
import { startDynamoDb } from "../../infra/local/dynamodb.ts";
import { parseAddress } from "../../infra/local/function-url.ts";
import { findRival, findRunning } from "../../infra/local/running.ts";
import type { ClusterConfig, Config } from "../../shared/config/schema.ts";
import { messageOf, UsageError } from "../../shared/errors.ts";
import { say, warn } from "../../shared/terminal.ts";
import { within } from "../../shared/time.ts";
import { identityOf } from "../aws-errors.ts";
import type { LocalOptions } from "../local-session.ts";
import { explainingAws } from "../target.ts";

export function local(program: Command): void {
  program
    .command("local")
    .description("run the stack on this machine against the configured clusters, until interrupted")
    .option("--install", "apply CRDs, RBAC and the webhook first, and run as those ServiceAccounts")
    .option("--aws", "let the controllers call your real AWS account, with your credentials and their declared rights")
    .option("--webhook-address <host[:port]>", "where API servers reach this machine", "127.0.0.1")
    .option("--state-dir <dir>", "keep the table across runs")
    .option("--replace", "accept another cluster under a known name")
    .option("--take-over", "take clusters from the deployment that owns them")
    .option("--metrics", "print metric lines as well as logs")
    .action((options: LocalOptions) => {
      if (program.opts().deployment) throw new UsageError("outboard local runs from a file, so leave out --deployment");
      return run(program.opts().config, options);
    });
}

async function run(file: string, options: LocalOptions): Promise<void> {
  const config = loadConfig(file);
  for (const cluster of config.clusters) loadKubeconfig(cluster);
  const text = readFileSync(file, "utf8");
  parseAddress(options.webhookAddress);
  const calling = config.clusters.filter(({ events }) => events !== "watch");
  for (const { name } of options.install ? [] : calling.filter(({ events }) => events === "webhook")) {
    warn(`cluster ${name} has events: webhook, which takes --install, so only sweeps serve it`);
  }
  if (await findRunning(file)) throw new Error(`outboard local is already running with ${file}`);
  const rival = await findRival(config);
  if (rival) throw new Error(`one of these clusters is being served from ${rival} on this machine; stop that first`);
  if (options.install) {
    await requireAcceptable(config);
    for (const cluster of config.clusters)
      for (const line of describeSkipped(installationOf(cluster, config))) warn(line);
  }
  const stop = new AbortController();
  for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => stop.abort());

  const { env } = process;
  const real = options.aws
    ? await explainingAws({ name: config.name, aws: {}, local: false }, () => identityOf({ aws: {} }))
    : undefined;
  const ec2Url = env.AWS_ENDPOINT_URL_EC2 ?? env.AWS_ENDPOINT_URL;
  if (real) say(`outboard: AWS calls go to the real account ${real.account}, in ${real.region}, with your credentials`);
  else
    say(
      `outboard: AWS calls ${ec2Url ? `go to ${new URL(ec2Url).origin}` : "are refused; --aws sends them to your account"}`,
    );
  say("outboard: starting DynamoDB Local");
  // Only this command needs the CDK, which is slow to load.
  const [dynamoDb, { startSession }, reloading] = await Promise.all([
    startDynamoDb(options.stateDir && resolve(options.stateDir)),
    import("../local-session.ts"),
    import("../../infra/local/reload.ts"),
  ]);
  await using cleanup = new AsyncDisposableStack();
  cleanup.defer(dynamoDb.stop);
  const setting = { file, options, dynamoDbUrl: dynamoDb.url, real, ec2Url, stop: stop.signal };
  const sources = new Set(reloading.sourcesOf(config));
  const reloader = cleanup.use(new reloading.Reloader());
  let shape = reloading.shapeOf(config);
  let [session] = await Promise.all([startSession(config, setting), reloader.prepare(config)]);
  cleanup.defer(() => session.disposeAsync());

  for await (const _ of reloading.editsOf(sources, stop.signal)) {
    let edited: Config;
    try {
      // A half-made change to where and how things run must not take effect because some code was saved.
      if (readFileSync(file, "utf8") !== text) throw new Error(`${file} has changed too, so restart to use both`);
      edited = loadConfig(file);
      for (const source of reloading.sourcesOf(edited)) sources.add(source);
      if (reloading.shapeOf(edited) === shape) {
        for (const name of await reloader.reload(session.stack, edited)) say(`outboard: reloaded ${name}`);
        continue;
      }
      if (options.install) await requireAcceptable(edited);
      await reloader.prepare(edited);
    } catch (error) {
      warn(`${messageOf(error)}; the last good version goes on running`);
      continue;
    }
    say("outboard: a controller declares something new, so the stack starts again");
    shape = reloading.shapeOf(edited);
    await session.disposeAsync();
    session = await startSession(edited, setting);
  }
}

/** A cluster that does not answer is reported later, and tried again. */
async function requireAcceptable(config: Config): Promise<void> {
  const check = (cluster: ClusterConfig) =>
    inCluster(cluster, (kube) => checkCrds(kube, installationOf(cluster, config))).catch((error: unknown) => {
      if (error instanceof Rejected) throw new UsageError(`cluster ${cluster.name}: ${error.message}`);
    });
  await within(5000, Promise.all(config.clusters.map(check)));
}
