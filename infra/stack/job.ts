import { Duration, RemovalPolicy, Tags } from "aws-cdk-lib";
import { PolicyStatement, Role, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import * as lambda from "aws-cdk-lib/aws-lambda";
import { LogGroup, RetentionDays } from "aws-cdk-lib/aws-logs";
import { Construct } from "constructs";
import type { Config } from "../../shared/config/schema.ts";
import { resourceNames } from "../../shared/names.ts";
import type { IamRule } from "../../shared/runtime/controller.ts";
import { HANDLER, writeAsset } from "./bundle.ts";
import { acknowledge, acknowledgeWildcard } from "./nag.ts";

/** On each function's role, so that a role in another account can trust them all. */
export const DEPLOYMENT_TAG = "outboard.dev/deployment";

/** What all functions of a deployment share. */
export interface Site {
  config: Config;
  /** How markers name this deployment. */
  owner: string;
}

export interface JobProps {
  /** Relative to the package. */
  entry: string;
  description: string;
  memorySize: number;
  timeoutSeconds: number;
  rules: IamRule[];
  environment?: Record<string, string>;
  overrides?: Partial<lambda.FunctionProps>;
}

/** One function, with a role and a log group of its own. */
export class Job extends Construct {
  readonly function: lambda.Function;
  readonly role: Role;
  readonly logs: LogGroup;
  readonly #actions: string[] = [];

  constructor(scope: Construct, name: string, { config, owner }: Site, props: JobProps) {
    super(scope, name);
    const functionName = resourceNames(config.name).function(name);
    const { dir, revision } = writeAsset(props.entry, config);

    this.logs = new LogGroup(this, "Logs", {
      retention: RetentionDays.ONE_MONTH,
      removalPolicy: RemovalPolicy.DESTROY,
    });
    this.role = new Role(this, "Role", { assumedBy: new ServicePrincipal("lambda.amazonaws.com") });
    this.logs.grantWrite(this.role);
    Tags.of(this.role).add(DEPLOYMENT_TAG, config.name);
    for (const rule of props.rules) this.allow(rule);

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
