// Synthesizes the stack and reads its template. What the harness does not model is an error.

import { join } from "node:path";
import { App } from "aws-cdk-lib";
import type { Config } from "../../shared/config/schema.ts";
import { OutboardStack } from "../stack/stack.ts";
import { ACCOUNT } from "./call.ts";
import type { Statement } from "./iam.ts";
import { localOwner } from "./owner.ts";

/** For each type, the properties that are either acted on or cannot matter on one machine. */
const MODELLED: Record<string, string[] | "inert"> = {
  "AWS::DynamoDB::Table": [
    "TableName",
    "AttributeDefinitions",
    "KeySchema",
    "BillingMode",
    "TimeToLiveSpecification",
    "PointInTimeRecoverySpecification",
    "DeletionProtectionEnabled",
  ],
  "AWS::Events::EventBus": ["Name"],
  "AWS::Events::Rule": ["EventBusName", "EventPattern", "ScheduleExpression", "State", "Targets", "Tags"],
  "AWS::IAM::ManagedPolicy": ["PolicyDocument", "Description", "Path", "Roles"],
  "AWS::IAM::Policy": ["PolicyDocument", "PolicyName", "Roles"],
  "AWS::IAM::Role": ["AssumeRolePolicyDocument", "RoleName", "Tags"],
  "AWS::Lambda::EventInvokeConfig": ["FunctionName", "Qualifier", "MaximumEventAgeInSeconds", "MaximumRetryAttempts"],
  "AWS::Lambda::EventSourceMapping": [
    ...["EventSourceArn", "FunctionName", "BatchSize", "FunctionResponseTypes", "ScalingConfig"],
  ],
  "AWS::Lambda::Function": [
    ...["FunctionName", "Code", "Handler", "Environment", "Timeout", "MemorySize", "Role"],
    ...["Architectures", "Description", "LoggingConfig", "RecursiveLoop", "Runtime", "VpcConfig"],
    "ReservedConcurrentExecutions",
  ],
  "AWS::SQS::Queue": [
    "QueueName",
    "VisibilityTimeout",
    "RedrivePolicy",
    "MessageRetentionPeriod",
    "SqsManagedSseEnabled",
  ],
  "AWS::CloudWatch::Alarm": "inert",
  "AWS::CloudWatch::Dashboard": "inert",
  "AWS::EC2::SecurityGroup": "inert",
  "AWS::EC2::SecurityGroupIngress": "inert",
  "AWS::EC2::VPCEndpoint": "inert",
  "AWS::Events::EventBusPolicy": "inert",
  "AWS::Lambda::Permission": "inert",
  "AWS::Lambda::Url": "inert",
  "AWS::Logs::LogGroup": "inert",
  "AWS::SNS::Subscription": "inert",
  "AWS::SNS::Topic": "inert",
  "AWS::SNS::TopicPolicy": "inert",
  "AWS::SQS::QueuePolicy": "inert",
};

export interface RawTemplate {
  Resources: Record<string, { Type: string; Properties?: Record<string, unknown> }>;
}

export class Template {
  readonly region: string;
  readonly stackId: string;
  readonly #resources: RawTemplate["Resources"];
  readonly #assemblyDir: string;

  constructor({ Resources }: RawTemplate, region: string, assemblyDir: string) {
    for (const [id, { Type, Properties = {} }] of Object.entries(Resources)) {
      const known = MODELLED[Type];
      const unknown = known ? Object.keys(Properties).find((key) => known !== "inert" && !known.includes(key)) : Type;
      if (unknown) throw new Error(`the local stack does not model ${unknown}, which ${id} uses`);
    }
    this.region = region;
    this.stackId = this.arn("cloudformation", "stack/local");
    this.#resources = Resources;
    this.#assemblyDir = assemblyDir;
  }

  static synthesize(config: Config, region: string, outdir: string): Template {
    const app = new App({
      outdir,
      analyticsReporting: false,
      stackTraces: false,
      treeMetadata: false,
      builtinCloudFormationValidation: false,
    });
    const stack = new OutboardStack(app, { config, owner: localOwner(config.name), env: { account: ACCOUNT, region } });
    return new Template(app.synth({ skipValidation: true }).getStackByName(stack.stackName).template, region, outdir);
  }

  /** The properties of each resource of a type, with intrinsics resolved. */
  all<Properties>(type: string): Properties[] {
    const matching = Object.values(this.#resources).filter(({ Type }) => Type === type);
    return matching.map(({ Properties }) => this.#resolve(Properties) as Properties);
  }

  /** The statements that are attached to a role. */
  policyOf(roleArn: string): Statement[] {
    return ["AWS::IAM::Policy", "AWS::IAM::ManagedPolicy"]
      .flatMap((type) => this.all<{ Roles: string[]; PolicyDocument: { Statement: Statement[] } }>(type))
      .flatMap(({ Roles, PolicyDocument }) => (Roles.includes(lastName(roleArn)) ? PolicyDocument.Statement : []));
  }

  assetDir(s3Key: string): string {
    return join(this.#assemblyDir, `asset.${s3Key.replace(/\.zip$/, "")}`);
  }

  arn(service: string, resource: string): string {
    return `arn:aws:${service}:${this.region}:${ACCOUNT}:${resource}`;
  }

  #resolve(value: unknown): unknown {
    if (Array.isArray(value)) return value.map((each) => this.#resolve(each));
    if (typeof value !== "object" || value === null) return value;
    const entries = Object.entries(value).map(([key, each]) => [key, this.#resolve(each)] as const);
    const [key = "", argument] = entries[0] ?? [];
    if (key === "Ref") return this.#identify(argument as string).ref;
    if (key === "Fn::GetAtt") {
      const [id, attribute] = argument as string[];
      if (attribute === "Arn") return this.#identify(id).arn;
      if (attribute === "QueueName") return lastName(this.#identify(id).ref);
    }
    if (key === "Fn::Join") return (argument as [string, string[]])[1].join((argument as [string])[0]);
    if (key.startsWith("Fn::")) throw new Error(`the local stack does not model ${JSON.stringify(value)}`);
    return Object.fromEntries(entries);
  }

  #identify(id = ""): { ref: string; arn?: string } {
    const pseudo = { Partition: "aws", Region: this.region, AccountId: ACCOUNT, StackId: this.stackId };
    if (id.startsWith("AWS::")) return { ref: pseudo[id.slice(5) as keyof typeof pseudo] };
    const { Type, Properties: { QueueName, TopicName, FunctionName, Name, RoleName = id } = {} } =
      this.#resources[id] ?? {};
    switch (Type) {
      case "AWS::SQS::Queue":
        // Only a name: the SDK sends to the configured endpoint.
        return { ref: queueUrl(String(QueueName)), arn: this.arn("sqs", String(QueueName)) };
      case "AWS::Lambda::Function":
        return { ref: String(FunctionName), arn: this.arn("lambda", `function:${FunctionName}`) };
      case "AWS::Events::EventBus":
        return { ref: String(Name), arn: this.arn("events", `event-bus/${Name}`) };
      case "AWS::SNS::Topic":
        return { ref: this.arn("sns", String(TopicName)) };
      case "AWS::IAM::Role":
        return { ref: String(RoleName), arn: `arn:aws:iam::${ACCOUNT}:role/${RoleName}` };
      default:
        return { ref: id, arn: id };
    }
  }
}

export const queueUrl = (name: string) => `http://127.0.0.1/${ACCOUNT}/${name}`;

/** The name at the end of an ARN or a queue URL. */
export const lastName = (identifier: string) => identifier.split(/[:/]/).at(-1) ?? "";
