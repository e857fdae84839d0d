// One run of the local stack: its functions, its webhook, and its connections to the clusters.
import { once } from "node:events";
import { inCluster } from "../infra/cluster/kubeconfig.ts";
import { removeWebhook, type WebhookAddress } from "../infra/cluster/webhook.ts";
import { parseAddress, serveFunctionUrl } from "../infra/local/function-url.ts";
import { joinAndStart } from "../infra/local/join.ts";
import { announce } from "../infra/local/running.ts";
import { LocalStack } from "../infra/local/stack.ts";
import type { ClusterConfig, Config } from "../shared/config/schema.ts";
import { messageOf } from "../shared/errors.ts";
import type { Credential } from "../shared/fleet/credentials.ts";
import type { Consent } from "../shared/fleet/ownership.ts";
import type { KubeClient } from "../shared/kube/client.ts";
import { say, warn } from "../shared/terminal.ts";
import { some } from "../shared/text.ts";
import { lineOf, renderForPeople } from "./log-lines.ts";
import { requireNoObjection } from "./plugins.ts";

export interface LocalOptions extends Consent {
  aws?: boolean;
  install?: boolean;
  stateDir?: string;
  metrics?: boolean;
  webhookAddress: string;
}

/** What stays the same when the stack is started again. */
export interface Setting {
  file: string;
  options: LocalOptions;
  dynamoDbUrl: string;
  real: { account: string; region: string } | undefined;
  ec2Url: string | undefined;
  stop: AbortSignal;
}

export async function startSession(config: Config, { file, options, dynamoDbUrl, real, ec2Url, stop }: Setting) {
  const { env } = process;
  const address = parseAddress(options.webhookAddress);
  const calling = config.clusters.filter(({ events }) => events !== "watch");
  const ended = new AbortController();
  const signal = AbortSignal.any([stop, ended.signal]);
  const stopped = signal.aborted || once(signal, "abort");
  await using cleanup = new AsyncDisposableStack();
  say("outboard: building the functions");
  const stack = await LocalStack.create({
    config,
    region: real?.region ?? env.AWS_REGION ?? env.AWS_DEFAULT_REGION ?? "us-east-1",
    dynamoDbUrl: dynamoDbUrl,
    ec2Url,
    account: real?.account,
    endpoints: Object.fromEntries(Object.entries(env).filter(([name]) => name.startsWith("AWS_ENDPOINT_URL_"))),
    log(name, line) {
      const isMetric = line.startsWith('{"_aws"');
      const entry = process.stdout.isTTY && !isMetric && lineOf(name, { timestamp: Date.now(), message: line });
      if (!line.startsWith("{")) warn(`${name}: ${line}`);
      else if (entry) say(renderForPeople(entry));
      else if (options.metrics || !isMetric) say(line);
    },
  });
  cleanup.defer(() => stack.stop());
  stack.events.onPublished = (event) => say(`outboard: published ${JSON.stringify(event)}`);
  cleanup.defer(() => ended.abort());
  cleanup.defer(announce(file, stack.aws, config));
  const webhook =
    options.install && calling.length > 0 ? cleanup.use(await serveFunctionUrl(stack, address)) : undefined;
  if (webhook) {
    say(`outboard: the webhook is at ${webhook.url}; if an API server cannot reach that, use --webhook-address`);
    cleanup.defer(() => withdraw(calling, webhook));
  }
  if (config.clusters.length > 0) say(`outboard: connecting ${some(config.clusters.map(({ name }) => name))}`);
  const admit = (cluster: ClusterConfig, kube: KubeClient) => requireNoObjection(config, cluster, kube);
  await Promise.race([joinAndStart(stack, config, { ...options, webhook, admit, signal, report }), stopped]);
  if (!signal.aborted) say("outboard: waiting for the first sweeps");
  // So that the first Node meets a warm function and an adopted cluster.
  await Promise.race([stack.idle(300, 10_000), stopped]);
  if (!signal.aborted) say("outboard: ready");
  return Object.assign(cleanup.move(), { stack });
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
  else if (credential.reason.startsWith("the API server rejects")) warn(`cluster ${cluster}: ${credential.reason}`);
  else warn(`cluster ${cluster} is ${credential.mismatched ? "mismatched" : "unreachable"}: ${credential.reason}`);
}
