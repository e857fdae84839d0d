// What the CLI asks of the deployed functions.
import { GetFunctionUrlConfigCommand, InvokeCommand, LambdaClient } from "@aws-sdk/client-lambda";
import { rulesFor } from "../infra/cluster/manifests.ts";
import { withDeadlines } from "../shared/aws/client.ts";
import type { ClusterConfig } from "../shared/config/schema.ts";
import type { ProbeRequest, ProbeResult, Right } from "../shared/fleet/probe.ts";
import type { RbacRule } from "../shared/runtime/controller.ts";
import type { Target } from "./target.ts";

/** Looks at a cluster from inside a deployed function, and checks each right that the controllers need. */
export async function probe({ aws, names, config }: Target, cluster: ClusterConfig): Promise<ProbeResult> {
  const request: ProbeRequest = { probe: cluster.name, rights: rulesFor(cluster, config).flatMap(rightsIn) };
  const FunctionName = names.function("clusters");
  const command = new InvokeCommand({ FunctionName, Payload: JSON.stringify(request) });
  const { Payload, FunctionError } = await new LambdaClient(withDeadlines(aws, 70_000)).send(command);
  const answer = JSON.parse(Payload?.transformToString() || "{}");
  if (FunctionError || !answer.state) throw new Error(`the function ${FunctionName} failed: ${answer.errorMessage}`);
  return answer;
}

function rightsIn({ apiGroups, resources, verbs, resourceNames, namespace }: RbacRule): Right[] {
  return apiGroups.flatMap((group) =>
    resources.flatMap((path) => {
      const [resource = "", subresource] = path.split("/");
      return verbs.map((verb) => ({ group, resource, subresource, verb, namespace, name: resourceNames?.[0] }));
    }),
  );
}

export function describeRights(rights: Right[]): string {
  const describe = ({ verb, resource, subresource, namespace }: Right) =>
    `${verb} ${resource}${subresource ? `/${subresource}` : ""}${namespace ? ` in ${namespace}` : ""}`;
  return rights.map(describe).join(", ");
}

export async function webhookUrl({ aws, names }: Target): Promise<string> {
  const command = new GetFunctionUrlConfigCommand({ FunctionName: names.function("webhook") });
  const { FunctionUrl } = await new LambdaClient(withDeadlines(aws)).send(command);
  if (!FunctionUrl) throw new Error("the webhook function has no URL; deploy first");
  return FunctionUrl;
}
