import { Duration, RemovalPolicy, Stack, Tags } from "aws-cdk-lib";
import { PolicyStatement, Role, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import * as lambda from "aws-cdk-lib/aws-lambda";
import { LogGroup, RetentionDays } from "aws-cdk-lib/aws-logs";
import { Construct } from "constructs";
import type { Config } from "../../shared/config/schema.ts";
import type { IamRule } from "../../shared/controller/definition.ts";
import { resourceNames } from "../../shared/names.ts";
import { credentialRules } from "./access.ts";
import { type Entry, HANDLER, writeAsset } from "./bundle.ts";
import { acknowledge, acknowledgeWildcard } from "./nag.ts";

/** On each function's role, so that a role in another account can trust them all. */
export const DEPLOYMENT_TAG = "outboard.dev/deployment";

/** What all functions of a deployment share. */
export interface DeploymentProps {
  config: Config;
  /** How markers name this deployment. */
  owner: string;
}

export interface OutboardFunctionProps {
  entry: Entry;
  /** Further files of its asset, by name. */
  files?: Record<string, string>;
  /** Whether it has an identity in the clusters, and whether it may use the shared credential until it gets that. */
  credential: "none" | "own" | "own or shared";
  description: string;
  memorySize: number;
  timeoutSeconds: number;
  rules: IamRule[];
  environment?: Record<string, string>;
  overrides?: Partial<lambda.FunctionProps>;
}

/** One function, with a role and a log group of its own. */
export class OutboardFunction extends Construct {
  readonly usesSharedCredential: boolean;
  readonly function: lambda.Function;
  readonly role: Role;
  readonly logs: LogGroup;
  readonly #actions: string[] = [];

  constructor(scope: Construct, name: string, { config, owner }: DeploymentProps, props: OutboardFunctionProps) {
    super(scope, name);
    const functionName = resourceNames(config.name).function(name);
    const { dir, revision } = writeAsset(props.entry, config, props.files);
    this.usesSharedCredential = props.credential === "own or shared";
    const hasIdentity = props.credential !== "none";

    this.logs = new LogGroup(this, "Logs", {
      retention: RetentionDays.ONE_MONTH,
      removalPolicy: RemovalPolicy.DESTROY,
    });
    this.role = new Role(this, "Role", { assumedBy: new ServicePrincipal("lambda.amazonaws.com") });
    this.logs.grantWrite(this.role);
    Tags.of(this.role).add(DEPLOYMENT_TAG, config.name);
    const credentials = hasIdentity
      ? credentialRules(Stack.of(this), config.name, name, this.usesSharedCredential)
      : [];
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
      environment: {
        OUTBOARD_OWNER: owner,
        OUTBOARD_REVISION: revision,
        POWERTOOLS_SERVICE_NAME: config.name,
        ...(hasIdentity && { OUTBOARD_IDENTITY: name }),
        ...(this.usesSharedCredential && { OUTBOARD_SHARED_CREDENTIAL: "true" }),
        ...props.environment,
      },
      ...props.overrides,
    });
    acknowledge(this.function, "L1", "Node 24 is the long-term release that the bundles are tested on.");
  }

  /** For a call that the function's code makes. */
  allow(rule: IamRule): void {
    this.#actions.push(...rule.actions);
    grant(this.role, rule);
  }

  calls(service: string): boolean {
    return this.#actions.some((action) => action.startsWith(`${service}:`));
  }
}

export function grant(role: Role, { whyWildcard, ...rule }: IamRule): void {
  role.addToPolicy(new PolicyStatement(rule));
  if (!whyWildcard) return;
  for (const resource of rule.resources) if (resource.includes("*")) acknowledgeWildcard(role, resource, whyWildcard);
}
