// All of AWS that the functions call, with the hook for faults in front of it. IAM is not modelled.

import { getOrCreate } from "../../../../shared/collections.ts";
import { accountOf } from "../../../../shared/names.ts";
import { ACCOUNT } from "../../../local/call.ts";
import { OFFLINE_ENV } from "../../offline.ts";
import type { Scheduler } from "../scheduler.ts";
import { AutoScaling } from "./auto-scaling.ts";
import { Buses } from "./bus.ts";
import { type AwsCall, type AwsService, notModelled, type Operations, statusOf } from "./call.ts";
import { Ec2 } from "./ec2.ts";
import { Eks } from "./eks.ts";
import { Parameters } from "./parameters.ts";
import { Queues } from "./queues.ts";
import { TableModel } from "./table.ts";

/** Stands between a function and AWS: wait, answer or throw in its place, or forward the call and lose the reply. */
export type Intercept = (call: AwsCall, forward: AwsService) => unknown;

export class Account {
  intercept: Intercept | undefined;
  /** Every attempt by a function. */
  calls: AwsCall[] = [];
  readonly table: TableModel;
  readonly queues: Queues;
  readonly buses: Buses;
  readonly parameters: Parameters;
  readonly #lambda: { operations: Operations };
  readonly #regions = new Map<string, { ec2: Ec2; autoscaling: AutoScaling; eks: Eks }>();
  readonly #scheduler: Scheduler;

  constructor(scheduler: Scheduler, lambda: Operations = {}) {
    this.#lambda = { operations: lambda };
    this.#scheduler = scheduler;
    this.table = new TableModel(scheduler);
    this.queues = new Queues(scheduler);
    this.buses = new Buses(scheduler);
    this.parameters = new Parameters(scheduler);
  }

  /** EC2, Auto Scaling and EKS in a region, and in the account of a role. */
  in({ region = OFFLINE_ENV.AWS_REGION, roleArn }: Partial<Pick<AwsCall, "region" | "roleArn">> = {}) {
    return getOrCreate(this.#regions, `${region} ${accountOf(roleArn) ?? ACCOUNT}`, () => {
      const ec2 = new Ec2(region, this.#regions.size);
      return { ec2, autoscaling: new AutoScaling(ec2), eks: new Eks(this.#scheduler) };
    });
  }

  readonly serve: AwsService = async (call) => {
    if (!call.environment) return this.#forward(call);
    this.calls.push(call);
    this.#scheduler.note(`${call.caller} ${call.operation} ${JSON.stringify(call.input)}`);
    try {
      return await (this.intercept ? this.intercept(call, this.#forward) : this.#forward(call));
    } catch (error) {
      if (statusOf(error) === undefined) this.#scheduler.fail(error);
      throw error;
    }
  };

  readonly #forward: AwsService = (call) => {
    const { service, operation, input } = call;
    const { table: dynamodb, queues: sqs, buses: events, parameters: ssm } = this;
    const models: Record<string, { operations: Operations }> = {
      dynamodb,
      sqs,
      events,
      ssm,
      lambda: this.#lambda,
      ...this.in(call),
    };
    const answer = models[service]?.operations[operation] ?? notModelled(`${service}:${operation}`);
    return answer(input as never, call);
  };
}
