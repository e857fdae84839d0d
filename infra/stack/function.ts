import { Duration, RemovalPolicy, Stack, Tags } from "aws-cdk-lib";
import { PolicyStatement, Role, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import type { IKey } from "aws-cdk-lib/aws-kms";
import * as lambda from "aws-cdk-lib/aws-lambda";
import { LogGroup, RetentionDays } from "aws-cdk-lib/aws-logs";
import { Construct } from "constructs";
import type { IamRule } from "../../shared/aws/policy.ts";
import { chunks } from "../../shared/collections.ts";
import type { Config } from "../../shared/config/schema.ts";
import { DEPLOYMENT_TAG, resourceNames } from "../../shared/names.ts";
import { configFor } from "../private-settings.ts";
import { credentialRules } from "./access.ts";
import { type Entry, HANDLER, writeAsset } from "./bundle.ts";
import { acknowledge, acknowledgeWildcard } from "./nag.ts";
import { DeferredValues } from "./tokens.ts";

/** What all functions of a deployment share. */
export interface DeploymentProps {
  config: Config;
  /** How markers name this deployment. */
  owner: string;
  encryptionKey?: IKey | undefined;
  logRetention?: RetentionDays | undefined;
}

export interface OutboardFunctionProps {
  entry: Entry;
  /** The controllers whose code it calls with their settings. */
  runs: string[];
  /** Further files of its asset, by name. */
  files?: Record<string, string>;
  /** Whether it has an identity in the clusters. The default is that it has. */
  hasIdentity?: boolean;
  /** The function whose role and identity it shares, as a canary does with the stable version. */
  twinOf?: OutboardFunction;
  description: string;
  memorySize: number;
  timeoutSeconds: number;
  rules: IamRule[];
  environment?: Record<string, string>;
  overrides?: Partial<lambda.FunctionProps>;
}

/** One function, with a role and a log group of its own. */
export class OutboardFunction extends Construct {
  readonly function: lambda.Function;
  readonly role: Role;
  readonly logs: LogGroup;
  /** The IAM prefixes of the services that its code calls, under its own role or one that it assumes. */
  readonly services = new Set<string>();

  constructor(scope: Construct, name: string, deployment: DeploymentProps, props: OutboardFunctionProps) {
    super(scope, name);
    const { config, owner, encryptionKey, logRetention = RetentionDays.ONE_MONTH } = deployment;
    const values = new DeferredValues(this);
    const functionName = resourceNames(config.name).function(name);
    const { dir, revision } = writeAsset(props.entry, configFor(config, props.runs), values, props.files);
    const { hasIdentity = true, twinOf } = props;
    const identity = twinOf?.node.id ?? name;

    this.logs = new LogGroup(this, "Logs", {
      retention: logRetention,
      encryptionKey,
      removalPolicy: RemovalPolicy.DESTROY,
    });
    this.role = twinOf?.role ?? new Role(this, "Role", { assumedBy: new ServicePrincipal("lambda.amazonaws.com") });
    this.logs.grantWrite(this.role);
    for (const tagged of [this.role, this.logs]) Tags.of(tagged).add(DEPLOYMENT_TAG, config.name);
    const credentials = hasIdentity ? credentialRules(Stack.of(this), config, identity) : [];
    for (const rule of [...props.rules, ...credentials]) this.allow(rule);

    this.function = new lambda.Function(this, "Function", {
      functionName,
      description: props.description,
      code: lambda.Code.fromAsset(dir),
      handler: HANDLER,
      runtime: lambda.Runtime.NODEJS_24_X,
      architecture: lambda.Architecture.ARM_64,
      memorySize: props.memorySize,
      timeout: Duration.seconds(props.timeoutSeconds),
      role: this.role,
      logGroup: this.logs,
      environmentEncryption: encryptionKey,
      environment: {
        OUTBOARD_OWNER: owner,
        OUTBOARD_REVISION: revision,
        POWERTOOLS_SERVICE_NAME: config.name,
        ...(hasIdentity && { OUTBOARD_IDENTITY: identity }),
        ...(hasIdentity && encryptionKey && { OUTBOARD_KEY_ARN: encryptionKey.keyArn }),
        ...values.environment,
        ...props.environment,
      },
      ...props.overrides,
    });
    acknowledge(this.function, "L1", "Node 24 is the long-term release that the bundles are tested on.");
  }

  /** For a call that the function's code makes. */
  allow(rule: IamRule): void {
    if (rule.resources.length > 0) this.calls(rule);
    grant(this.role, rule);
  }

  /** Takes note of a call, whichever role has the right to it. */
  calls({ actions }: IamRule): void {
    for (const action of actions) this.services.add(action.replace(/:.*/, "").toLowerCase());
  }
}

export function grant(role: Role, { whyWildcard, inSession: _, ...rule }: IamRule): void {
  // The CDK moves statements into further policies when one is full, but it splits no statement.
  for (const resources of chunks(rule.resources, 40)) role.addToPolicy(new PolicyStatement({ ...rule, resources }));
  if (!whyWildcard) return;
  for (const resource of rule.resources) if (resource.includes("*")) acknowledgeWildcard(role, resource, whyWildcard);
}
