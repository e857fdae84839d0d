// What a customer managed key has to allow, and to whom.
import { Annotations, ArnFormat, Stack } from "aws-cdk-lib";
import { PolicyStatement, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import type { IKey } from "aws-cdk-lib/aws-kms";
import type { CfnQueue, Queue } from "aws-cdk-lib/aws-sqs";
import type { Construct } from "constructs";
import { UsageError } from "../../shared/errors.ts";
import { busArn } from "./access.ts";
import { grant, type OutboardFunction } from "./function.ts";

const USE = ["kms:Decrypt", "kms:GenerateDataKey"];
const BUS_CONTEXT = "kms:EncryptionContext:aws:events:event-bus:arn";

const forService = (service: string, actions: string[], conditions?: Record<string, object>) =>
  new PolicyStatement({ principals: [new ServicePrincipal(service)], actions, resources: ["*"], conditions });

/** Lets alarms publish to a topic that the key encrypts. */
export function forAlarms({ account }: Stack): PolicyStatement {
  const conditions = { StringEquals: { "aws:SourceAccount": account } };
  return forService("cloudwatch.amazonaws.com", ["kms:Decrypt", "kms:GenerateDataKey*"], conditions);
}

/** They refer to no resource of ours, so the key may be in a stack that this one depends on. */
export function keyPolicyStatements(stack: Stack, deployment: string): PolicyStatement[] {
  const logGroups = stack.formatArn({
    service: "logs",
    resource: "log-group",
    resourceName: "*",
    arnFormat: ArnFormat.COLON_RESOURCE_NAME,
  });
  const logActions = ["kms:Encrypt", "kms:Decrypt", "kms:ReEncrypt*", "kms:GenerateDataKey*", "kms:DescribeKey"];
  return [
    // EventBridge checks the key with a call that carries no context.
    forService("events.amazonaws.com", ["kms:DescribeKey"]),
    forService("events.amazonaws.com", USE, { StringEquals: { [BUS_CONTEXT]: busArn(stack, deployment) } }),
    // For delivering to the queues.
    forService("events.amazonaws.com", USE, { StringEquals: { "aws:SourceAccount": stack.account } }),
    forService(`logs.${stack.region}.${stack.urlSuffix}`, logActions, {
      ArnLike: { "kms:EncryptionContext:aws:logs:arn": logGroups },
    }),
    forAlarms(stack),
  ];
}

/** The policy of a key that was only imported is out of the app's reach, so its owner is told what to add. */
export function addToKeyPolicy(scope: Construct, key: IKey, statements: PolicyStatement[]): void {
  if (statements.map((statement) => key.addToResourcePolicy(statement)).every(({ statementAdded }) => statementAdded))
    return;
  const json = JSON.stringify(Stack.of(scope).resolve(statements.map((statement) => statement.toStatementJson())));
  Annotations.of(scope).addWarningV2(
    "outboard:importedKey",
    `The policy of the imported key ${key.node.path} cannot be changed from here. It has to allow ${json}`,
  );
}

export function requireKeyArn(key: IKey): void {
  if (!("aliasName" in key)) return;
  throw new UsageError("encryptionKey is an alias, on which IAM grants nothing; use Key.fromLookup or Key.fromKeyArn");
}

/**
 * If the construct knew of the key, a rule that targets it would drop its own ARN from the queue's policy, and the
 * consumer could decrypt anything under the key.
 */
export function encryptQueue(queue: Queue, key: IKey): void {
  const resource = queue.node.defaultChild as CfnQueue;
  resource.sqsManagedSseEnabled = undefined;
  resource.kmsMasterKeyId = key.keyArn;
}

/** The key may protect much else, so the function can use it only through the services that it calls. */
export function grantKey(lambda: OutboardFunction, key: IKey, deployment: string): void {
  const stack = Stack.of(lambda);
  const through = (actions: string[], services: string[]) => {
    const called = services.filter((service) => service === "logs" || lambda.services.has(service));
    const viaService = called.map((service) => `${service}.${stack.region}.amazonaws.com`);
    const conditions = { StringEquals: { "kms:ViaService": viaService } };
    grant(lambda.role, { actions, resources: [key.keyArn], conditions });
  };
  through(["kms:Decrypt"], ["dynamodb", "ssm"]);
  // Parameter Store encrypts a standard parameter with the key, and an advanced one with a data key.
  if (lambda.services.has("ssm")) {
    const conditions = { StringEquals: { "kms:ViaService": `ssm.${stack.region}.amazonaws.com` } };
    grant(lambda.role, { actions: ["kms:Encrypt", "kms:GenerateDataKey"], resources: [key.keyArn], conditions });
  }
  through(USE, ["sqs", "logs"]);
  if (lambda.services.has("events")) {
    const conditions = { StringEquals: { [BUS_CONTEXT]: busArn(stack, deployment) } };
    grant(lambda.role, { actions: USE, resources: [key.keyArn], conditions });
  }
}
