// One attempt at an AWS call, between the SDK's client and a service's model.
import * as dynamoDb from "@aws-sdk/client-dynamodb";
import type { Environment } from "../environment.ts";

export interface AwsCall {
  /** In epoch milliseconds. */
  at: number;
  /** A controller's name, `watcher`, or `operator` for the test's own clients. */
  caller: string;
  environment?: Environment;
  /** As in an IAM action: `dynamodb`, `sqs`, `events`, `ssm`, `ec2`, `autoscaling`. */
  service: string;
  /** As in the API, such as `PutItem`. */
  operation: string;
  /** The command's input. The table's items are plain values. */
  input: Record<string, unknown>;
  region: string;
  roleArn?: string | undefined;
}

/** Gives the command's output, or throws an `awsError`. */
export type AwsService = (call: AwsCall) => unknown;

/** A model: one method for each operation, by its name. */
export type Operations = Record<string, (input: never, call: AwsCall) => object>;

/** An error as the SDK throws it. The SDK tries again after a throttle, or a status of 500 or more. */
export function awsError(name: string, message = "injected", status = 400, fields: object = {}): Error {
  const $metadata = { httpStatusCode: status };
  const Known = name.endsWith("Exception") && Reflect.get(dynamoDb, name);
  return Object.assign(Known ? new Known({ message, $metadata }) : new Error(message), { name, $metadata }, fields);
}

export function statusOf(error: unknown): number | undefined {
  return (error as { $metadata?: { httpStatusCode?: number } } | undefined)?.$metadata?.httpStatusCode;
}

export function notModelled(what: string): never {
  throw new Error(`the simulation does not model ${what}`);
}

/** For the fields of an input that a model has not taken. */
export function requireNone(others: object): void {
  for (const [field, value] of Object.entries(others)) if (value !== undefined) notModelled(`the field ${field}`);
}
