// Holds a call against a synthesized policy. It is quick and small, and the tests have an IAM simulator check its verdicts.
import { getOrCreate } from "../../shared/collections.ts";
import type { Call } from "./call.ts";
import { lastName, type Template } from "./template.ts";

type Many = string | string[];

export interface Statement {
  Effect: string;
  Action: Many;
  Resource: Many;
  Condition?: Record<string, Record<string, Many>>;
}

/** One permission that a call needs. */
export interface Need {
  action: string;
  /** Undefined where it cannot be read from the call. Only the action is checked then. */
  resource: string | undefined;
  context?: Record<string, string[]>;
}

type Arn = Template["arn"];
type Keyed = { pk?: { S?: string } };

interface DynamoDbInput {
  TableName?: string;
  Key?: Keyed;
  Item?: Keyed;
  ExpressionAttributeValues?: { ":pk"?: { S?: string } };
  RequestItems?: Record<string, { Keys: Keyed[] }>;
  TransactItems?: Record<string, DynamoDbInput>[];
}

export function needsOf(
  { service, operation, input }: Pick<Call, "service" | "operation" | "input">,
  arn: Arn,
): Need[] {
  const action = `${service}:${operation}`;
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
      return [input.Names ?? input.Name ?? input.Path]
        .flat()
        .map((name) => ({ action, resource: arn(service, `parameter${name}`) }));
    case "events":
      return ((input.Entries ?? [{ EventBusName: input.Name }]) as Record<string, string>[]).map((entry) => ({
        action,
        resource: arn(service, `event-bus/${entry.EventBusName ?? "default"}`),
        context: { "events:source": entry.Source ? [entry.Source] : [] },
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
      // A REST API does not name its action.
      return /^[A-Z][A-Za-z]+$/.test(operation) ? [{ action, resource: undefined }] : [];
  }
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
    return Object.entries(input.RequestItems).map(([table, { Keys }]) =>
      need(
        table,
        Keys.map(({ pk }) => pk?.S),
      ),
    );
  }
  return [need(input.TableName, [(input.Key ?? input.Item)?.pk?.S ?? input.ExpressionAttributeValues?.[":pk"]?.S])];
}

export interface Verdict {
  caller: string;
  need: Need;
  /** Undefined under an assumed role, whose policy is not in this template. */
  allowed: boolean | undefined;
}

/** Judges each distinct need once. */
export class Verdicts {
  readonly all = new Map<string, Verdict>();

  /** The first need that the caller's policy does not allow. */
  denied(call: Call, policy: Statement[], arn: Arn): Need | undefined {
    const { caller, assumed } = call;
    return needsOf(call, arn).find((need) => {
      const judge = () => ({ caller, need, allowed: assumed ? undefined : allows(policy, need) });
      return getOrCreate(this.all, JSON.stringify([caller, assumed, need]), judge).allowed === false;
    });
  }
}

export function allows(statements: Statement[], { action, resource, context = {} }: Need): boolean {
  const applying = statements.filter(
    ({ Effect, Action, Resource, Condition = {} }) =>
      like(Action, action) &&
      (resource === undefined ? Effect === "Allow" : like(Resource, resource)) &&
      Object.entries(Condition).every(([operator, tests]) =>
        Object.entries(tests).every(([key, wanted]) => {
          const values = valuesOf(key, context);
          // A key that the call does not show cannot be held against it.
          return !values || holds(operator, wanted, values);
        }),
      ),
  );
  return applying.length > 0 && applying.every(({ Effect }) => Effect === "Allow");
}

function valuesOf(key: string, context: Record<string, string[]>): string[] | undefined {
  if (key === "lambda:SourceFunctionArn") return ["every call here comes from a function's code"];
  return context[key] ?? (key.startsWith("ec2:Attribute/") && context["ec2:Attribute"] ? [] : undefined);
}

function holds(operator: string, wanted: Many, values: string[]): boolean {
  if (operator === "ForAllValues:StringLike") return values.every((value) => like(wanted, value));
  if (operator === "ForAllValues:StringEquals") return values.every((value) => [wanted].flat().includes(value));
  if (operator === "StringLike") return values.some((value) => like(wanted, value));
  if (operator === "StringEquals") return values.some((value) => [wanted].flat().includes(value));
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
