import { once } from "node:events";
import { resolve } from "node:path";
import type { Command } from "commander";
import { loadKubeconfig } from "../../infra/cluster/kubeconfig.ts";
import type { Consent } from "../../infra/cluster/ownership.ts";
import { loadConfig } from "../../infra/config.ts";
import { startDynamoDb } from "../../infra/local/dynamodb.ts";
import { announce, findRunning } from "../../infra/local/running.ts";
import type { Credential } from "../../shared/fleet/credentials.ts";
import { say, warn } from "../../shared/terminal.ts";

interface Options extends Consent {
  install?: boolean;
  stateDir?: string;
  metrics?: boolean;
}

export function local(program: Command): void {
  program
    .command("local")
    .description("run the stack on this machine against the configured clusters, until interrupted")
    .option("--install", "apply CRDs and RBAC first, and run as that ServiceAccount")
    .option("--state-dir <dir>", "keep the table across runs")
    .option("--replace", "accept another cluster under a known name")
    .option("--take-over", "take clusters from the deployment that owns them")
    .option("--metrics", "print metric lines as well as logs")
    .action((options: Options) => run(program.opts().config, options));
}

async function run(file: string, options: Options): Promise<void> {
  const config = loadConfig(file);
  for (const cluster of config.clusters) loadKubeconfig(cluster);
  for (const { name } of config.clusters.filter(({ events }) => events === "webhook")) {
    warn(`cluster ${name} has events: webhook, and no webhook listens here, so only sweeps serve it`);
  }
  if (await findRunning(file)) throw new Error(`outboard local is already running with ${file}`);
  const stop = new AbortController();
  const stopped = once(stop.signal, "abort");
  for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => stop.abort());

  // Only this command needs the CDK, which is slow to load.
  const [dynamoDb, { LocalStack }, { joinAndStart }] = await Promise.all([
    startDynamoDb(options.stateDir && resolve(options.stateDir)),
    import("../../infra/local/stack.ts"),
    import("../../infra/local/join.ts"),
  ]);
  await using cleanup = new AsyncDisposableStack();
  cleanup.defer(dynamoDb.stop);
  const stack = await LocalStack.create({
    config,
    region: process.env.AWS_REGION ?? process.env.AWS_DEFAULT_REGION ?? "us-east-1",
    dynamoDbUrl: dynamoDb.url,
    ec2Url: process.env.AWS_ENDPOINT_URL_EC2,
    log(name, line) {
      if (!line.startsWith("{")) warn(`${name}: ${line}`);
      else if (options.metrics || !line.startsWith('{"_aws"')) say(line);
    },
  });
  cleanup.defer(() => stack.stop());
  cleanup.defer(announce(file, stack.aws));
  await Promise.race([joinAndStart(stack, config, { ...options, signal: stop.signal, report }), stopped]);
  // So that the first Node meets a warm function and an adopted cluster.
  await Promise.race([stack.idle(300, 10_000), stopped]);
  if (!stop.signal.aborted) say("outboard: ready");
  await stopped;
}

function report(cluster: string, credential: Credential): void {
  if (credential.state !== "refused") say(`outboard: cluster ${cluster} is ${credential.state}`);
  else warn(`cluster ${cluster} is ${credential.mismatched ? "mismatched" : "unreachable"}: ${credential.reason}`);
}
