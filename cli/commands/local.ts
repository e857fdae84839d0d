import { once } from "node:events";
import { resolve } from "node:path";
import type { Command } from "commander";
import { inCluster, loadKubeconfig } from "../../infra/cluster/kubeconfig.ts";
import { removeWebhook, type WebhookAddress } from "../../infra/cluster/webhook.ts";
import { loadConfig } from "../../infra/config.ts";
import { startDynamoDb } from "../../infra/local/dynamodb.ts";
import { parseAddress, serveFunctionUrl } from "../../infra/local/function-url.ts";
import { announce, findRunning } from "../../infra/local/running.ts";
import type { ClusterConfig } from "../../shared/config/schema.ts";
import { messageOf, UsageError } from "../../shared/errors.ts";
import type { Credential } from "../../shared/fleet/credentials.ts";
import type { Consent } from "../../shared/fleet/ownership.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import { say, warn } from "../../shared/terminal.ts";
import { some } from "../../shared/text.ts";
import { identityOf } from "../aws-errors.ts";
import { requireNoObjection } from "../plugins.ts";
import { explainingAws } from "../target.ts";

interface Options extends Consent {
  aws?: boolean;
  install?: boolean;
  stateDir?: string;
  metrics?: boolean;
  webhookAddress: string;
}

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
    .action((options: Options) => {
      if (program.opts().deployment) throw new UsageError("outboard local runs from a file, so leave out --deployment");
      return run(program.opts().config, options);
    });
}

async function run(file: string, options: Options): Promise<void> {
  const config = loadConfig(file);
  for (const cluster of config.clusters) loadKubeconfig(cluster);
  const address = parseAddress(options.webhookAddress);
  const calling = config.clusters.filter(({ events }) => events !== "watch");
  for (const { name } of options.install ? [] : calling.filter(({ events }) => events === "webhook")) {
    warn(`cluster ${name} has events: webhook, which takes --install, so only sweeps serve it`);
  }
  if (await findRunning(file)) throw new Error(`outboard local is already running with ${file}`);
  const stop = new AbortController();
  const stopped = once(stop.signal, "abort");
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
  const [dynamoDb, { LocalStack }, { joinAndStart }] = await Promise.all([
    startDynamoDb(options.stateDir && resolve(options.stateDir)),
    import("../../infra/local/stack.ts"),
    import("../../infra/local/join.ts"),
  ]);
  await using cleanup = new AsyncDisposableStack();
  cleanup.defer(dynamoDb.stop);
  say("outboard: building the functions");
  const stack = await LocalStack.create({
    config,
    region: real?.region ?? env.AWS_REGION ?? env.AWS_DEFAULT_REGION ?? "us-east-1",
    dynamoDbUrl: dynamoDb.url,
    ec2Url,
    account: real?.account,
    endpoints: Object.fromEntries(Object.entries(env).filter(([name]) => name.startsWith("AWS_ENDPOINT_URL_"))),
    log(name, line) {
      if (!line.startsWith("{")) warn(`${name}: ${line}`);
      else if (options.metrics || !line.startsWith('{"_aws"')) say(line);
    },
  });
  stack.events.onPublished = (event) => say(`outboard: published ${JSON.stringify(event)}`);
  cleanup.defer(() => stack.stop());
  cleanup.defer(announce(file, stack.aws));
  const webhook =
    options.install && calling.length > 0 ? cleanup.use(await serveFunctionUrl(stack, address)) : undefined;
  if (webhook) {
    say(`outboard: the webhook is at ${webhook.url}; if an API server cannot reach that, use --webhook-address`);
    cleanup.defer(() => withdraw(calling, webhook));
  }
  if (config.clusters.length > 0) say(`outboard: connecting ${some(config.clusters.map(({ name }) => name))}`);
  const admit = (cluster: ClusterConfig, kube: KubeClient) => requireNoObjection(config, cluster, kube);
  await Promise.race([
    joinAndStart(stack, config, { ...options, webhook, admit, signal: stop.signal, report }),
    stopped,
  ]);
  if (!stop.signal.aborted) say("outboard: waiting for the first sweeps");
  // So that the first Node meets a warm function and an adopted cluster.
  await Promise.race([stack.idle(300, 10_000), stopped]);
  if (!stop.signal.aborted) say("outboard: ready");
  await stopped;
}

/** Otherwise every write to a watched kind would go on calling an address where nothing listens. */
async function withdraw(clusters: ClusterConfig[], webhook: WebhookAddress): Promise<void> {
  const remove = (cluster: ClusterConfig) =>
    inCluster(cluster, (kube) => removeWebhook(kube, webhook)).catch((error: unknown) =>
      warn(`cluster ${cluster.name} may still have our webhook configuration: ${messageOf(error)}`),
    );
  await Promise.all(clusters.map(remove));
}

function report(cluster: string, credential: Credential): void {
  if (credential.state !== "refused") say(`outboard: cluster ${cluster} is ${credential.state}`);
  else warn(`cluster ${cluster} is ${credential.mismatched ? "mismatched" : "unreachable"}: ${credential.reason}`);
}
