// Holds a call against a synthesized policy. It is quick and small, and the tests have an IAM simulator check its verdicts.
import { isRead } from "../../shared/aws/own-clients.ts";
import { getOrCreate } from "../../shared/collections.ts";
import type { Call } from "./call.ts";
import { lastName, type Template } from "./template.ts";

type Many = string | string[];

export interface Statement {
  Effect: string;
  Action?: Many;
  NotAction?: Many;
  Resource: Many;
  Condition?: Record<string, Record<string, Many>> | undefined;
}

/** One permission that a call needs. */
export interface Need {
  action: string;
  /** Undefined where it cannot be read from the call. Only the action is checked then. */
  resource: string | undefined;
  context?: Record<string, string[]>;
}

const ANY_READ = "(a read)";

type Arn = Template["arn"];
type Keyed = { pk?: { S?: string } };

interface DynamoDbInput {
  TableName?: string;
  Key?: Keyed;
  Item?: Keyed;
  ExpressionAttributeValues?: { ":pk"?: { S?: string } };
  RequestItems?: Record<string, { Keys: Keyed[] } | { PutRequest?: DynamoDbInput; DeleteRequest?: DynamoDbInput }[]>;
  TransactItems?: Record<string, DynamoDbInput>[];
}

/** Where IAM has another name than the API. */
const ACTIONS: [RegExp, string][] = [
  [/^monitoring:/, "cloudwatch:"],
  [/^lambda:Invoke$/, "lambda:InvokeFunction"],
  [/^s3:HeadObject$/, "s3:GetObject"],
  [/^s3:(ListObjects(V2)?|HeadBucket)$/, "s3:ListBucket"],
  [/^s3:ListBuckets$/, "s3:ListAllMyBuckets"],
  [/^s3:DeleteObjects$/, "s3:DeleteObject"],
  [/^s3:(CopyObject|UploadPart|(Create|Complete)MultipartUpload)$/, "s3:PutObject"],
];

export function needsOf(
  {
    service,
    operation,
    input,
    method,
    path,
  }: Pick<Call, "service" | "operation" | "input" | "method"> & { path?: string },
  arn: Arn,
): Need[] {
  const action = ACTIONS.reduce((name, [api, iam]) => name.replace(api, iam), `${service}:${operation}`);
  switch (service) {
    case "dynamodb":
      return dynamoDbNeeds(operation, input, arn);
    case "sqs":
      return [
        {
          action: action.replace(/Batch$/, ""),
          resource: arn(service, lastName(String(input.QueueUrl ?? input.QueueName))),
        },
      ];
    case "ssm":
      return [input.Names ?? input.Name ?? input.Path].flat().map((name) => ({
        action,
        resource: name ? arn(service, `parameter/${String(name).replace(/^\//, "")}`) : undefined,
      }));
    case "events":
      if (/Rule$|Targets$/.test(operation)) {
        const bus = (input.EventBusName ?? "default") === "default" ? [] : [lastName(String(input.EventBusName))];
        return [{ action, resource: arn(service, ["rule", ...bus, input.Rule ?? input.Name].join("/")) }];
      }
      return ((input.Entries ?? [{ EventBusName: input.Name }]) as Record<string, string>[]).map((entry) => ({
        action,
        resource: arn(service, `event-bus/${entry.EventBusName ?? "default"}`),
        context: {
          "events:source": entry.Source ? [entry.Source] : [],
          "events:detail-type": entry.DetailType ? [entry.DetailType] : [],
        },
      }));
    case "secretsmanager": {
      const id = String(input.SecretId);
      return [{ action, resource: id.startsWith("arn:") ? id : arn(service, `secret:${id}-AbCdEf`) }];
    }
    case "sts":
      return operation === "GetCallerIdentity"
        ? []
        : [
            {
              action,
              resource: String(input.RoleArn),
              context: { "sts:RoleSessionName": [String(input.RoleSessionName)] },
            },
          ];
    case "ec2": {
      // Describe calls have no resource of their own.
      if (operation.startsWith("Describe")) return [{ action, resource: "*" }];
      if (input.RouteTableId) return [{ action, resource: arn(service, `route-table/${input.RouteTableId}`) }];
      const target = input.InstanceId
        ? `instance/${input.InstanceId}`
        : `network-interface/${input.NetworkInterfaceId}`;
      const [field, value] = Object.entries(input).find(([name]) => /^\w+\.Value$/.test(name)) ?? [];
      const attribute = field?.replace(".Value", "");
      const context: Need["context"] = attribute
        ? { "ec2:Attribute": [attribute], [`ec2:Attribute/${attribute}`]: [String(value)] }
        : {};
      return [
        { action, resource: input.InstanceId || input.NetworkInterfaceId ? arn(service, target) : undefined, context },
      ];
    }
    default:
      // A REST request names its operation only if it comes from `context.aws`. Otherwise a policy has to allow them all.
      return [
        {
          action: operation ? action : `${service}:${/^(GET|HEAD)$/.test(method) ? ANY_READ : "*"}`,
          resource: service === "route53" ? route53ResourceIn(path) : undefined,
        },
      ];
  }
}

function route53ResourceIn(path = ""): string | undefined {
  const [, resource] = /^\/[\d-]+\/((?:hostedzone|change|healthcheck)\/[\w-]+)/.exec(path) ?? [];
  return resource && `arn:aws:route53:::${resource}`;
}

function dynamoDbNeeds(operation: string, input: DynamoDbInput, arn: Arn): Need[] {
  const need = (table: string | undefined, keys: (string | undefined)[]): Need => ({
    action: `dynamodb:${operation}`,
    resource: arn("dynamodb", `table/${table}`),
    // A key that cannot be read from the call matches no policy.
    context: { "dynamodb:LeadingKeys": keys.map((key) => key ?? "\0") },
  });
  // A transaction needs the permission of each write in it.
  if (input.TransactItems) {
    const writes = input.TransactItems.flatMap((item) => Object.entries(item));
    return writes.flatMap(([kind, write]) => dynamoDbNeeds(`${kind}Item`, write, arn));
  }
  if (input.RequestItems) {
    return Object.entries(input.RequestItems).map(([table, asked]) => {
      const items = Array.isArray(asked)
        ? asked.map((each) => each.PutRequest?.Item ?? each.DeleteRequest?.Key)
        : asked.Keys;
      return need(
        table,
        items.map((item) => item?.pk?.S),
      );
    });
  }
  return [need(input.TableName, [(input.Key ?? input.Item)?.pk?.S ?? input.ExpressionAttributeValues?.[":pk"]?.S])];
}

/** Whose rights a call has. */
export interface Principal {
  role: string;
  /** Each of them has to allow the call. */
  policies: Statement[][];
  /** Its resources are in another account, so only actions are checked. */
  isRemote?: boolean;
}

export interface IamDecision {
  caller: string;
  principal: Principal;
  need: Need;
  allowed: boolean;
}

/** Judges each distinct need once. */
export class Verdicts {
  readonly all = new Map<string, IamDecision>();

  /** The first need that the principal's policies do not allow. */
  denied(call: Call, principal: Principal, arn: Arn): Need | undefined {
    const { caller } = call;
    const session = principal.policies.slice(1);
    return needsOf(call, arn).find((need) => {
      const asked = principal.isRemote ? { action: need.action, resource: undefined } : need;
      const judge = () => ({
        caller,
        principal,
        need,
        allowed: principal.policies.every((each) => allows(each, asked)),
      });
      return !getOrCreate(this.all, JSON.stringify([caller, principal.role, session, need]), judge).allowed;
    });
  }
}

export function allows(statements: Statement[], { action, resource, context = {} }: Need): boolean {
  const applying = statements.filter(
    ({ Effect, Action = "*", NotAction = [], Resource, Condition = {} }) =>
      (like(Action, action) || isSomeRead(Action, action)) &&
      !like(NotAction, action) &&
      (resource === undefined ? Effect === "Allow" : like(Resource, resource)) &&
      Object.entries(Condition).every(([operator, tests]) =>
        Object.entries(tests).every(([key, wanted]) => {
          const values = valuesOf(key, context);
          // A key that the call does not show cannot be held against it.
          return values ? holds(operator, wanted, values) : Effect === "Allow";
        }),
      ),
  );
  return applying.length > 0 && applying.every(({ Effect }) => Effect === "Allow");
}

function isSomeRead(granted: Many, action: string): boolean {
  const service = action.slice(0, -ANY_READ.length);
  return (
    action.endsWith(ANY_READ) &&
    [granted].flat().some((each) => each.startsWith(service) && isRead(each.slice(service.length)))
  );
}

function valuesOf(key: string, context: Record<string, string[]>): string[] | undefined {
  if (key === "lambda:SourceFunctionArn") return ["every call here comes from a function's code"];
  return context[key] ?? (key.startsWith("ec2:Attribute/") && context["ec2:Attribute"] ? [] : undefined);
}

function holds(operator: string, wanted: Many, values: string[]): boolean {
  if (operator === "ForAllValues:StringLike") return values.every((value) => like(wanted, value));
  if (operator === "ForAllValues:StringEquals") return values.every((value) => [wanted].flat().includes(value));
  if (operator === "ForAnyValue:StringNotLike") return values.some((value) => !like(wanted, value));
  if (operator === "StringLike") return values.some((value) => like(wanted, value));
  if (/^(ForAnyValue:)?StringEquals$/.test(operator)) return values.some((value) => [wanted].flat().includes(value));
  if (operator === "StringEqualsIgnoreCase")
    return values.some((value) => [wanted].flat().some((each) => each.toLowerCase() === value.toLowerCase()));
  if (operator === "Null") return String(values.length === 0) === wanted;
  throw new Error(`the local stack does not model the IAM condition ${operator}`);
}

const compiled = new Map<string, RegExp>();

function like(patterns: Many, value: string): boolean {
  return [patterns].flat().some((pattern) => {
    const source = () =>
      pattern
        .replace(/[^\w*?]/g, "\\$&")
        .replaceAll("*", ".*")
        .replaceAll("?", ".");
    const expression = compiled.get(pattern) ?? new RegExp(`^${source()}$`, "s");
    compiled.set(pattern, expression);
    return expression.test(value);
  });
}
