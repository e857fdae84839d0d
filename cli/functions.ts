// What the CLI asks of the deployed functions.

import {
  GetFunctionConfigurationCommand,
  GetFunctionUrlConfigCommand,
  InvokeCommand,
  LambdaClient,
} from "@aws-sdk/client-lambda";
import pMap from "p-map";
import type { Crd } from "../infra/cluster/crds.ts";
import { type Installation, installationOf, tokenSecondsIn } from "../infra/cluster/manifests.ts";
import { withDeadlines } from "../shared/aws/client.ts";
import type { CrdsRequest, DescribeRequest, PingRequest } from "../shared/clusters/handler.ts";
import { clusterNamed } from "../shared/config/lookup.ts";
import type { Config } from "../shared/config/schema.ts";
import type { ConfigRequest, DiagnoseRequest } from "../shared/engine/handler.ts";
import type { Reply } from "../shared/fleet/address.ts";
import { type Description, partsOf, profileIn } from "../shared/fleet/description.ts";
import type { ProbeRequest, ProbeResult } from "../shared/fleet/probe.ts";
import { rightsIn } from "../shared/fleet/probe.ts";
import type { RbacRule } from "../shared/kube/rbac.ts";
import { HEALTH_CONTROLLER } from "../shared/names.ts";
import type { Finding } from "../shared/sdk/cli.ts";
import type { Target } from "./target.ts";

type Deployment = Pick<Target, "aws" | "names">;

async function ask<Answer>(
  { aws, names }: Deployment,
  name: string,
  request: object,
  timeoutMs = 70_000,
): Promise<Answer> {
  const FunctionName = names.function(name);
  const command = new InvokeCommand({ FunctionName, Payload: JSON.stringify(request) });
  const { Payload, FunctionError } = await new LambdaClient(withDeadlines(aws, timeoutMs)).send(command);
  const answer = JSON.parse(Payload?.transformToString() || "{}");
  if (FunctionError || Object.keys(answer).length === 0) {
    throw new Error(`the function ${FunctionName} failed: ${answer.errorMessage}`);
  }
  return answer;
}

export function deployedDescription(deployment: Deployment): Promise<Description> {
  return ask(deployment, HEALTH_CONTROLLER, { describe: true } satisfies DescribeRequest, 10_000);
}

/** The configuration as a controller's own function has it. */
export function configOf(deployment: Deployment, controller: string): Promise<Config> {
  return ask(deployment, controller, { config: true } satisfies ConfigRequest);
}

/** By the operator's file if that has the cluster, and otherwise by the deployment. */
export async function installationIn(target: Target, name: string): Promise<Installation> {
  const written = target.file?.clusters.find((each) => each.name === name);
  if (written && target.file) return installationOf(written, target.file);
  const [cluster, profile] = [clusterNamed(target.config, name), profileIn(target.description, name)];
  if (!profile) throw new Error(`the deployment does not say what cluster ${name} needs`);
  const { description } = target;
  const positions = cluster.joined
    ? partsOf(description, cluster.joined.runs, cluster.labels)
    : [description.profiles.indexOf(profile)];
  return {
    cluster,
    profile,
    crds: await crdsOf(target, positions),
    tokenSeconds: tokenSecondsIn(cluster, target.config),
  };
}

export async function crdsOf(deployment: Deployment, profiles: number[]): Promise<Crd[]> {
  return (await ask<{ crds: Crd[] }>(deployment, HEALTH_CONTROLLER, { crdsOf: profiles } satisfies CrdsRequest)).crds;
}

export async function diagnoseIn(deployment: Deployment, controller: string, cluster: string): Promise<Finding[]> {
  return (await ask<{ findings: Finding[] }>(deployment, controller, { diagnose: cluster } satisfies DiagnoseRequest))
    .findings;
}

/** Looks at a cluster from inside one identity's function, and checks these of its rights. */
export function probeAs(
  deployment: Deployment,
  identity: string,
  cluster: string,
  rules: RbacRule[] = [],
): Promise<ProbeResult> {
  return askProbe(deployment, identity, { probe: cluster, rights: rules.flatMap(rightsIn) });
}

export function askProbe(deployment: Deployment, identity: string, request: ProbeRequest): Promise<ProbeResult> {
  return ask(deployment, identity, request);
}

/** The same from inside every function that works on the cluster. It gives the first failure, or all that is denied. */
export async function probe(target: Target, cluster: string): Promise<ProbeResult> {
  const { [HEALTH_CONTROLLER]: own, ...others } = profileIn(target.description, cluster)?.rules ?? {};
  const first = await probeAs(target, HEALTH_CONTROLLER, cluster, own);
  if (first.state !== "reachable") return first;
  const results = await pMap(Object.entries(others), ([identity, rules]) => probeAs(target, identity, cluster, rules), {
    concurrency: 4,
  });
  const denied = [first, ...results].flatMap((result) => (result.state === "reachable" ? result.denied : []));
  const [expiring] = [first, ...results].flatMap((result) => result.expiring ?? []).sort();
  return results.find(({ state }) => state !== "reachable") ?? { ...first, denied, expiring };
}

export async function pingFromFunction(deployment: Deployment, cluster: string): Promise<Reply[]> {
  return (await ask<{ replies: Reply[] }>(deployment, HEALTH_CONTROLLER, { ping: cluster } satisfies PingRequest))
    .replies;
}

function configurationOf({ aws, names }: Deployment, name: string) {
  const command = new GetFunctionConfigurationCommand({ FunctionName: names.function(name) });
  return new LambdaClient(withDeadlines(aws)).send(command);
}

/** The ARN of a function's role. */
export async function roleOf(deployment: Deployment, name: string): Promise<string> {
  const { Role } = await configurationOf(deployment, name);
  if (!Role) throw new Error(`Lambda names no role for ${deployment.names.function(name)}`);
  return Role;
}

export async function logGroupOf(deployment: Deployment, name: string): Promise<string> {
  const { LoggingConfig } = await configurationOf(deployment, name);
  return LoggingConfig?.LogGroup ?? `/aws/lambda/${deployment.names.function(name)}`;
}

export async function webhookUrl({ aws, names }: Target): Promise<string> {
  const command = new GetFunctionUrlConfigCommand({ FunctionName: names.function("webhook") });
  const { FunctionUrl } = await new LambdaClient(withDeadlines(aws)).send(command);
  if (!FunctionUrl) throw new Error("the webhook function has no URL; deploy first");
  return FunctionUrl;
}
