// IAM's decisions, by a simulator that is not ours. Its licence is the AGPL, so nothing that is packed may import it.
import { runSimulation } from "@cloud-copilot/iam-simulate";
import { Stack } from "aws-cdk-lib";
import { OutboardRemote } from "../../infra/index.ts";
import { ACCOUNT } from "../../infra/local/call.ts";
import type { Deployed } from "../../infra/testing/deployed.ts";
import { digest } from "../../shared/ids.ts";
import { accountOf, DEPLOYMENT_TAG, sessionNameOf } from "../../shared/names.ts";

export interface Request {
  principal: string;
  /** Of the principal's own policies. */
  statements?: object[];
  action: string;
  resource: string;
  context?: Record<string, string | string[]>;
  /** A trust, key, queue, topic or bus policy. */
  resourceStatements?: object[];
  /** The resource's, where its ARN does not say. */
  account?: string;
}

/** The simulator drops keys whose variable part follows a colon, so they are given to it as tags. */
const spelled = (value) =>
  JSON.parse(JSON.stringify(value).replaceAll('"kms:EncryptionContext:', '"aws:PrincipalTag/'));
const documentOf = (Statement) => spelled({ Version: "2012-10-17", Statement });

/** `Allowed`, `ImplicitlyDenied` or `ExplicitlyDenied`. A policy or a request that IAM would not take is an error. */
export async function simulate({ principal, statements = [], action, resource, context = {}, ...rest }: Request) {
  const accountId = rest.account ?? (accountOf(resource) || accountOf(principal));
  const response = await runSimulation(
    {
      request: { principal, action, resource: { resource, accountId }, contextVariables: spelled(context) },
      identityPolicies: statements.length > 0 ? [{ name: "own", policy: documentOf(statements) }] : [],
      resourcePolicy: rest.resourceStatements && documentOf(rest.resourceStatements),
      serviceControlPolicies: [],
      resourceControlPolicies: [],
    },
    {},
  );
  if (response.resultType === "error") throw new Error(`${action} on ${resource}: ${JSON.stringify(response.errors)}`);
  return response.overallResult;
}

export const isAllowed = async (request: Request) => (await simulate(request)) === "Allowed";

/** These keys take a set of values, and all others one. */
const SETS = ["dynamodb:LeadingKeys", "events:source", "events:detail-type", "eks:kubernetesGroups"];
export const contextOf = (context: Record<string, string[]> = {}) =>
  Object.fromEntries(Object.entries(context).map(([key, values]) => [key, SETS.includes(key) ? values : values[0]]));

/** Most deployments of a run have the same policies and make the same calls. */
const known = new Map<string, Promise<boolean>>();

export function remembered(request: Request): Promise<boolean> {
  const id = digest(JSON.stringify(request).replace(/\b(i|eni)-[0-9a-f]+/g, "$1"));
  if (!known.has(id)) known.set(id, isAllowed(request));
  return known.get(id);
}

/** The calls that the simulator judges otherwise than the local stack did, and those that a remote role would refuse. */
export async function disputedCalls({ stack, config }: Deployed): Promise<string[]> {
  const disputed = [];
  const verdicts = [...(stack?.verdicts.all.values() ?? [])].filter(({ need }) => need.resource);
  const roles = verdicts.some(({ principal }) => principal.isRemote) ? await remoteRoles(config) : [];
  const trustOf = (arn) => roles.find((role) => role.arn === arn)?.AssumeRolePolicyDocument.Statement;
  for (const { caller, principal, need, allowed } of verdicts) {
    const { name } = stack.functions.get(caller).spec;
    const { action, resource } = need;
    const remote = roles.find(({ arn }) => arn === principal.role);
    const context = {
      ...contextOf(need.context),
      "lambda:SourceFunctionArn": stack.template.arn("lambda", `function:${name}`),
      [`aws:PrincipalTag/${DEPLOYMENT_TAG}`]: config.name,
      "aws:userid": `AROAEXAMPLE:${sessionNameOf(caller)}`,
    };
    const verdict = await remembered({
      ...{ principal: principal.role, action, context },
      statements: remote?.statements ?? principal.policies[0],
      resource: resource.replace(ACCOUNT, accountOf(principal.role)),
      resourceStatements: action === "sts:AssumeRole" ? (trustOf(resource) ?? trusting(principal.role)) : undefined,
    });
    if (verdict !== allowed) disputed.push(`${caller} is ${verdict ? "allowed" : "denied"} ${JSON.stringify(need)}`);
  }
  return disputed;
}

/** The trust policy of a session role, which `test/unit/stack/iam.test.ts` checks as it is synthesized. */
const trusting = (AWS) => [{ Effect: "Allow", Action: "sts:AssumeRole", Principal: { AWS } }];

async function remoteRoles(config) {
  const { deployedAs, synth } = await import("./synth.ts");
  const remote = config.clusters.filter(({ roleArn }) => roleArn);
  return [...Map.groupBy(remote, ({ roleArn }) => roleArn)].map(([roleArn, clusters]) => {
    const env = { account: accountOf(roleArn), region: "us-east-1" };
    const props = { config, clusters: clusters.map(({ name }) => name), home: { ...env, account: ACCOUNT } };
    const { templates } = synth((app) => new OutboardRemote(new Stack(app, "remote", { env }), "Outboard", props));
    return deployedAs(templates.remote, env).role(roleArn);
  });
}
