// The operator's own access to a cluster.
import { existsSync } from "node:fs";
import type { RequestOptions } from "node:https";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import type { ClusterConfig } from "../../shared/config/schema.ts";
import { messageOf, UsageError } from "../../shared/errors.ts";
import { KubeClient } from "../../shared/kube/client.ts";
import { type Endpoint, Transport } from "../../shared/kube/transport.ts";

type Source = Pick<ClusterConfig, "kubeconfig" | "context">;

/** The files that kubectl would read. */
function kubeconfigFiles(named: string | undefined): string[] {
  if (named) return [named];
  const listed = process.env.KUBECONFIG?.split(delimiter).filter((file) => existsSync(file)) ?? [];
  return listed.length > 0 ? listed : [join(homedir(), ".kube", "config")];
}

export function loadKubeconfig({ kubeconfig, context }: Source): KubeConfig {
  const files = kubeconfigFiles(kubeconfig);
  const merged = new KubeConfig();
  for (const file of files) {
    if (!existsSync(file)) throw new UsageError(`the kubeconfig ${file} does not exist`);
    const one = new KubeConfig();
    try {
      one.loadFromFile(file);
    } catch (error) {
      // The rest of a YAML error quotes the file, which holds credentials.
      throw new UsageError(`the kubeconfig ${file} cannot be read: ${messageOf(error).split("\n")[0]}`);
    }
    // As with kubectl, the first file to define a name wins.
    merged.clusters.push(...one.clusters);
    merged.users.push(...one.users);
    merged.contexts.push(...one.contexts);
    merged.currentContext ||= one.currentContext;
  }
  if (context) merged.setCurrentContext(context);
  if (!merged.getContextObject(merged.currentContext)) {
    const problem = merged.currentContext
      ? `no context ${JSON.stringify(merged.currentContext)}`
      : "no current context";
    const known = merged.contexts.map(({ name }) => name).join(", ") || "none";
    throw new UsageError(`the kubeconfig ${files.join(delimiter)} has ${problem}; its contexts are: ${known}`);
  }
  return merged;
}

/** Runs the context's credential plugin, if it has one and its last answer has expired. */
export async function endpointOf(kubeconfig: KubeConfig): Promise<Endpoint> {
  const context = JSON.stringify(kubeconfig.currentContext);
  const cluster = kubeconfig.getCurrentCluster();
  if (!cluster) throw new UsageError(`the kubeconfig context ${context} names a cluster that the file does not define`);
  if (cluster.proxyUrl)
    throw new UsageError(`the kubeconfig context ${context} uses proxy-url, which is not supported`);
  const options: RequestOptions & { headers?: Record<string, string> } = {};
  await kubeconfig.applyToHTTPSOptions(options);
  return {
    server: cluster.server,
    tlsServerName: cluster.tlsServerName,
    insecure: cluster.skipTLSVerify || undefined,
    ca: options.ca?.toString(),
    cert: options.cert?.toString(),
    key: options.key?.toString(),
    authorization: options.headers?.Authorization ?? (options.auth ? `Basic ${btoa(options.auth)}` : undefined),
  };
}

export async function withKube<T>(endpoint: Endpoint, use: (kube: KubeClient) => Promise<T>): Promise<T> {
  const transport = new Transport(endpoint);
  try {
    return await use(new KubeClient(transport.send));
  } finally {
    void transport.close();
  }
}

/** As the operator. */
export async function inCluster<T>(source: Source, use: (kube: KubeClient) => Promise<T>): Promise<T> {
  return withKube(await endpointOf(loadKubeconfig(source)), use);
}
