// A controller may be granted all of a service for ends of its own. These denials keep that away from Outboard's parts.

import { type Stack, Tags } from "aws-cdk-lib";
import { CfnRule } from "aws-cdk-lib/aws-events";
import { Effect, PolicyStatement, type PolicyStatementProps } from "aws-cdk-lib/aws-iam";
import type { Construct } from "constructs";
import { EVENT_SOURCE } from "../../shared/aws/events.ts";
import { canaryNameOf } from "../../shared/config/canary.ts";
import { HINT, TICK } from "../../shared/engine/hint.ts";
import { DEPLOYMENT_TAG, resourceNames, WATCHER } from "../../shared/names.ts";
import type { Controller } from "../../shared/sdk/definition.ts";
import { busArn, parameterArn, partitionsOf, READ_BY_ALL, TABLE_READS, TABLE_WRITES, tableArn } from "./access.ts";

const deny = (props: PolicyStatementProps) => new PolicyStatement({ ...props, effect: Effect.DENY });

/** Only the watcher and the webhook may tell a controller what to look at. */
export function denyHints(stack: Stack, deployment: string): PolicyStatement {
  return deny({
    actions: ["events:PutEvents"],
    resources: [busArn(stack, deployment)],
    conditions: { "ForAnyValue:StringEquals": { "events:source": [EVENT_SOURCE], "events:detail-type": [HINT, TICK] } },
  });
}

/** Rules on the default bus have names that CloudFormation makes up, so `confine` knows them by a tag. */
export function tagRules(scope: Construct, deployment: string): void {
  Tags.of(scope).add(DEPLOYMENT_TAG, deployment, { includeResourceTypes: [CfnRule.CFN_RESOURCE_TYPE_NAME] });
}

/** A controller and its canary share one role. */
export function confine(
  stack: Stack,
  deployment: string,
  controller: Controller,
  all: string[],
  canary = controller,
): PolicyStatement[] {
  const names = resourceNames(deployment);
  const others = all.filter(
    (name) => name !== controller.name && (canary === controller || name !== canaryNameOf(controller.name)),
  );
  const arn = (service: string, resource: string) => stack.formatArn({ service, resource });
  const parameters = (paths: string[]) => paths.map((path) => parameterArn(stack, path));
  const root = names.clusterParameter("").split("/").slice(0, 3).join("/");
  const table = tableArn(stack, deployment);
  const both = (kind: "read" | "write") => [
    ...new Set([controller, canary].flatMap((each) => partitionsOf(each)[kind])),
  ];
  const [read, write] = [both("read"), both("write")];
  const outside = (keys: string[]) => ({ "ForAnyValue:StringNotLike": { "dynamodb:LeadingKeys": keys } });
  const functions = [...others, WATCHER, "webhook"].map((name) => arn("lambda", `function:${names.function(name)}`));
  return [
    deny({
      actions: ["ssm:*"],
      resources: parameters([WATCHER, ...others].map((name) => names.identityParameter(name, "*"))),
    }),
    // Reading a path gives everything below it, whatever is denied there.
    deny({
      actions: ["ssm:GetParametersByPath"],
      resources: parameters([
        "/",
        "/outboard",
        "/outboard/",
        root,
        `${root}/`,
        `${root}/clusters*`,
        `${root}/identities*`,
      ]),
    }),
    deny({ actions: ["ssm:DeleteParameter*"], resources: parameters([`${root}/*`]) }),
    // It stores its own renewed tokens.
    deny({
      actions: ["ssm:PutParameter"],
      resources: parameters([names.clusterParameter("*"), names.memberParameter("*")]),
    }),
    deny({ notActions: [...TABLE_READS, ...TABLE_WRITES, "dynamodb:DescribeTable"], resources: [table, `${table}/*`] }),
    deny({ actions: TABLE_READS, resources: [table], conditions: outside([...READ_BY_ALL, ...read, ...write]) }),
    deny({ actions: TABLE_WRITES, resources: [table], conditions: outside(write) }),
    deny({
      actions: ["sqs:*"],
      resources: others.flatMap((name) => [names.queue(name), names.deadLetters(name)]).map((name) => arn("sqs", name)),
    }),
    deny({
      notActions: ["events:PutEvents", "events:Describe*", "events:List*"],
      resources: [busArn(stack, deployment), arn("events", `rule/${names.bus}/*`)],
    }),
    deny({
      notActions: ["events:Describe*", "events:List*"],
      resources: [stack.formatArn({ service: "events", region: "*", resource: "rule/*" })],
      conditions: { StringEquals: { [`aws:ResourceTag/${DEPLOYMENT_TAG}`]: deployment } },
    }),
    // Invoking a function hands it any event, and its code holds its settings.
    deny({ actions: ["lambda:*"], resources: functions.flatMap((each) => [each, `${each}:*`]) }),
    // A mapping is a resource of its own, and switching it off would stop its controller.
    deny({
      actions: ["Create", "Update", "Delete"].map((verb) => `lambda:${verb}EventSourceMapping`),
      resources: ["*"],
      conditions: { ArnLike: { "lambda:FunctionArn": functions } },
    }),
  ];
}
