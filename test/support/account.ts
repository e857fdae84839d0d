// An AWS account as the CLI sees it without `--local`: a running deployment, and stand-ins for the services that only
// the CLI calls. The IAM simulator holds each call against `policy`.
import { ACCOUNT, json, OPERATOR, refusal } from "../../infra/local/call.ts";
import { Gateway, proxyTo } from "../../infra/local/gateway.ts";
import { needsOf } from "../../infra/local/iam.ts";
import { type Deployed, runCli } from "../../infra/testing/deployed.ts";
import { contextOf, remembered } from "./iam.ts";

const PRINCIPAL = `arn:aws:iam::${ACCOUNT}:role/operator`;
const restError = (code: string, status: number, message = code) => ({
  ...json({ message }, status),
  headers: { "x-amzn-errortype": code },
});
const EKS_VERBS = { POST: "Update", GET: "Describe", DELETE: "Delete" };

export async function startAccount(deployed: Deployed) {
  const { template, aws } = deployed.stack;
  const arn = (service, resource) => template.arn(service, resource);
  const upstream = proxyTo(aws.endpoint);
  const account = {
    /** Statements. Without any, the operator is an administrator. */
    policy: undefined,
    calls: [],
    /** Answers a call in the account's place, or returns nothing. */
    fault: undefined,
    concurrency: 1000,
    subscriptions: [arn("sns", "outboard-alarms:1")],
    eks: { name: "prod", endpoint: "", accessConfig: { authenticationMode: "API" } },
    /** By principal. */
    accessEntries: new Map(),
    cli: (...args: string[]) => runCli(args, { env: account.env }),
    env: {},
    async close() {
      gateway.stop();
      await upstream.close();
    },
  };

  /** The REST APIs name their action by method and path. */
  function describe(call) {
    const { service, operation, input, method } = call;
    const [, first, name, part, principal] = call.path
      .replace(/^\/\d{4}-\d\d-\d\d/, "")
      .split("/")
      .map(decodeURIComponent);
    const need = (action, resource, context = {}) => ({
      action,
      name,
      principal,
      needs: [{ action: `${service}:${action}`, resource, context }],
    });
    if (service === "lambda") {
      if (first === "account-settings") return need("GetAccountSettings", "*");
      const action = {
        invocations: "InvokeFunction",
        configuration: "GetFunctionConfiguration",
        url: "GetFunctionUrlConfig",
      }[part];
      return need(action, arn(service, `function:${name}`));
    }
    if (service === "eks") {
      if (principal)
        return need(
          `${EKS_VERBS[method]}AccessEntry`,
          arn(service, `access-entry/${name}/role/${ACCOUNT}/${principal.split("/").at(-1)}/id`),
        );
      return need(
        part ? "CreateAccessEntry" : "DescribeCluster",
        arn(service, `cluster/${name}`),
        part && { "eks:kubernetesGroups": input.kubernetesGroups },
      );
    }
    if (service === "monitoring") {
      const dashboard = `arn:aws:cloudwatch::${ACCOUNT}:dashboard/${input.DashboardName}`;
      const resource =
        { GetMetricData: "*", GetDashboard: dashboard }[operation] ??
        arn("cloudwatch", `alarm:${input.AlarmName ?? "any"}`);
      return { action: operation, needs: [{ action: `cloudwatch:${operation}`, resource }] };
    }
    if (service === "logs") {
      const { Tags } = template.all("AWS::Logs::LogGroup")[0];
      return need(
        operation,
        arn(service, "log-group:any"),
        Object.fromEntries(Tags.map(({ Key, Value }) => [`aws:ResourceTag/${Key}`, [Value]])),
      );
    }
    if (service === "sns") return need(operation, input.TopicArn);
    if (operation === "StartMessageMoveTask") return need(operation, input.SourceArn);
    return { action: operation, needs: needsOf(call, arn) };
  }

  function eks({ action, name, principal }, input) {
    const { accessEntries: entries } = account;
    const principalArn = principal ?? input.principalArn;
    if (name !== account.eks.name || (principal && !entries.has(principal)))
      return restError("ResourceNotFoundException", 404);
    if (action === "DescribeCluster") return json({ cluster: account.eks });
    if (action === "CreateAccessEntry" && entries.has(principalArn)) return restError("ResourceInUseException", 409);
    if (action === "DeleteAccessEntry") entries.delete(principalArn);
    else if (action !== "DescribeAccessEntry")
      entries.set(principalArn, {
        ...entries.get(principalArn),
        kubernetesGroups: input.kubernetesGroups,
        modifiedAt: Date.now() / 1000,
      });
    return json({ accessEntry: entries.get(principalArn) });
  }

  const answers = {
    GetCallerIdentity: () => ({
      status: 200,
      body: `<GetCallerIdentityResponse><GetCallerIdentityResult><Arn>${PRINCIPAL}</Arn></GetCallerIdentityResult></GetCallerIdentityResponse>`,
    }),
    GetAccountSettings: () => json({ AccountLimit: { UnreservedConcurrentExecutions: account.concurrency } }),
    DescribeAlarms: () => {
      const others = [{ AlarmName: "outboard-staging-DeadLetters", StateValue: "ALARM" }];
      return json({ MetricAlarms: [...template.all("AWS::CloudWatch::Alarm"), ...others] });
    },
    DescribeAlarmHistory: () => json({ AlarmHistoryItems: [{ HistorySummary: "Successfully executed action" }] }),
    ListSubscriptionsByTopic: () => {
      const members = account.subscriptions.map((arn) => `<member><SubscriptionArn>${arn}</SubscriptionArn></member>`);
      const result = `<ListSubscriptionsByTopicResult><Subscriptions>${members.join("")}</Subscriptions></ListSubscriptionsByTopicResult>`;
      return { status: 200, body: `<ListSubscriptionsByTopicResponse>${result}</ListSubscriptionsByTopicResponse>` };
    },
    GetDashboard: ({ DashboardName }) =>
      json(template.all("AWS::CloudWatch::Dashboard").find((each) => each.DashboardName === DashboardName)),
    GetMetricData: () => json({ MetricDataResults: [] }),
    StartQuery: () => json({ queryId: "1" }),
  };

  const gateway = new Gateway(async (call) => {
    const described = describe(call);
    const seen = { ...call, action: described.action };
    account.calls.push(seen);
    for (const { action, resource, context } of account.policy ? described.needs : []) {
      const request = {
        principal: PRINCIPAL,
        statements: account.policy,
        action,
        resource,
        context: contextOf(context),
      };
      if (await remembered(request)) continue;
      const message = `${PRINCIPAL} is not authorized to perform: ${action}`;
      return /^(lambda|eks)$/.test(call.service)
        ? restError("AccessDeniedException", 403, message)
        : refusal(call, "AccessDeniedException", message);
    }
    const forward = () => upstream({ ...call, path: new URL(aws.endpoint).pathname + call.path });
    if (call.service === "eks") return eks(described, call.input);
    return (await account.fault?.(seen, forward)) ?? answers[described.action]?.(call.input) ?? forward();
  });
  await gateway.start();
  account.env = { AWS_ENDPOINT_URL: gateway.endpoint(OPERATOR) };
  return account;
}
