// What the stack would deploy for a configuration, without the CDK. A test holds it to the synthesized template.

import { EVENT_SOURCE } from "../../../shared/aws/events.ts";
import { SESSION_ROLE } from "../../../shared/aws/policy.ts";
import { canaryNameOf, canaryOf } from "../../../shared/config/canary.ts";
import { CONFIG_FILE } from "../../../shared/config/deployed.ts";
import { withStandIns } from "../../../shared/config/groups.ts";
import type { Config } from "../../../shared/config/schema.ts";
import { concurrencyOf } from "../../../shared/engine/fairness.ts";
import { HINT, TICK } from "../../../shared/engine/hint.ts";
import { DESCRIPTION_FILE, type Description } from "../../../shared/fleet/description.ts";
import { SHARDS_FILE, type ShardPlan } from "../../../shared/fleet/shards.ts";
import { digest } from "../../../shared/ids.ts";
import { awsOwner, HEALTH_CONTROLLER, resourceNames, WATCHER } from "../../../shared/names.ts";
import { CUSTOM_CONTROLLERS_FILE } from "../../../shared/sdk/custom-controllers.ts";
import { whereEnabled } from "../../../shared/sdk/definition.ts";
import { ownCrd } from "../../cluster/crds.ts";
import { describeDeployment } from "../../cluster/describe.ts";
import { canaryIn, deployedControllers, type Registered } from "../../controllers/registry.ts";
import { CANARY_QUEUE } from "../../limits.ts";
import { ACCOUNT } from "../../local/call.ts";
import { configFor } from "../../private-settings.ts";
import { entryOf } from "../../stack/bundle.ts";
import { canaryControllers, watchingBySettings } from "../../stack/custom-controllers.ts";
import { planShards, watcherMemory } from "../../stack/shards.ts";
import { OFFLINE_ENV } from "../offline.ts";

export interface FunctionPlan {
  name: string;
  source: string;
  timeoutSeconds: number;
  memorySize: number;
  env: Record<string, string>;
  files: Record<string, string>;
}

const { AWS_REGION } = OFFLINE_ENV;

export const ownerOf = ({ name }: Config) => awsOwner(ACCOUNT, AWS_REGION, name);

export const startsShard = { source: [EVENT_SOURCE], "detail-type": [TICK], detail: { shard: [{ exists: true }] } };

export function planOf(config: Config) {
  const shards = planShards(config);
  const description = { ...describeDeployment(config), shards, region: AWS_REGION };
  const watches = description.profiles.some(({ rules }) => WATCHER in rules);
  return {
    description,
    controllers: deployedControllers(config).map((registered) => controllerPlan(config, description, registered)),
    canaries: (config.canaries ?? []).flatMap(({ controller }) => canaryPlan(config, description, controller) ?? []),
    watcher: watches ? watcherPlan(config, shards) : undefined,
    shards: shards.scheduled.length,
  };
}

function assetOf(config: Config, name: string, runs: string[], others: Record<string, unknown>, variables = {}) {
  const given = Object.entries({ [CONFIG_FILE]: configFor(config, runs), ...others });
  const files = Object.fromEntries(given.map(([file, value]) => [file, JSON.stringify(value)]));
  const own = { OUTBOARD_OWNER: ownerOf(config), OUTBOARD_REVISION: digest(files), OUTBOARD_IDENTITY: name };
  return { name, files, env: { AWS_REGION, POWERTOOLS_SERVICE_NAME: config.name, ...own, ...variables } };
}

const urlOf = (queue: string) => `https://sqs.${AWS_REGION}.simulated.invalid/${ACCOUNT}/${queue}`;

function canaryPlan(config: Config, description: Description, controller: string) {
  const canary = canaryIn(config, controller);
  if (!canary) return undefined;
  const [plan, name, { queue }] = [
    controllerPlan(canary.config, description, canary.registered),
    canaryNameOf(controller),
    resourceNames(config.name),
  ];
  const env = {
    ...plan.env,
    OUTBOARD_CANARY: "true",
    QUEUE_URL: urlOf(queue(name)),
    OTHER_VERSION_QUEUE_URL: urlOf(queue(controller)),
  };
  const { marginSeconds, maxReceives } = CANARY_QUEUE;
  return { ...plan, name, controller, env, maxReceives, redeliverySeconds: plan.timeoutSeconds + marginSeconds };
}

function controllerPlan(config: Config, description: Description, registered: Registered) {
  const { controller } = registered;
  const { name, memorySize = 1024, timeoutSeconds = 60, redeliverySeconds = 6 * timeoutSeconds } = controller;
  const names = resourceNames(config.name);
  const enabled = whereEnabled(controller, withStandIns(config));
  const variables = {
    QUEUE_URL: urlOf(names.queue(name)),
    DEAD_LETTER_QUEUE_URL: urlOf(names.deadLetters(name)),
    ...(canaryOf(config, name) && { OTHER_VERSION_QUEUE_URL: urlOf(names.queue(canaryNameOf(name))) }),
    [SESSION_ROLE]: `arn:aws:iam::${ACCOUNT}:role/session`,
    ...(enabled.some((each) => ownCrd({ ...registered, enabled: each })?.hasStatus) && {
      OUTBOARD_READY_CONDITION: "true",
    }),
  };
  const files = name === HEALTH_CONTROLLER ? { [DESCRIPTION_FILE]: { ...description, region: undefined } } : {};
  const hints = { source: [EVENT_SOURCE], "detail-type": [HINT], detail: { controller: [name] } };
  // The CDK takes this field under either name.
  const events = Object.values<{ detailType?: string[] }>(controller.awsEvents ?? {}).map(
    ({ detailType, ...rest }) => ({
      ...rest,
      ...(detailType && { "detail-type": detailType }),
    }),
  );
  // The events of other accounts and regions are forwarded to our own bus.
  const buses = enabled.some(({ cluster }) => cluster.region ?? cluster.roleArn) ? ["default", names.bus] : ["default"];
  return {
    ...assetOf(config, name, [name], files, variables),
    ...{ source: entryOf(registered).source, memorySize, timeoutSeconds, redeliverySeconds },
    ...{ batchSize: 10, maxReceives: 5, maxConcurrency: concurrencyOf(config, name, enabled.length) },
    rules: [{ bus: names.bus, pattern: hints }, ...buses.flatMap((bus) => events.map((pattern) => ({ bus, pattern })))],
    ticksOnDeploy: name === HEALTH_CONTROLLER || controller.tracksTenure === true,
  };
}

/** Users' coded watches run beside the built-in ones here, and not in threads of their own. */
function watcherPlan(config: Config, shards: ShardPlan): FunctionPlan {
  const customs = deployedControllers(config).filter(({ builtIn }) => !builtIn);
  const coded = customs.filter(({ controller }) => controller.watches ?? controller.for?.view ?? controller.serves);
  const declared = customs
    .filter((custom) => !coded.includes(custom))
    .map(({ controller: { name, scope, for: kind, owns } }) => ({ name, scope, for: kind, owns }));
  const source = `import * as builtIn from "./functions/index.ts";
import { watcherHandler } from "./shared/watcher/handler.ts";
${coded.map(({ file }, i) => `import custom${i} from ${JSON.stringify(file)};`).join("\n")}
export const handler = watcherHandler([...Object.values(builtIn), ${coded.map((_, i) => `custom${i}`)}]);`;
  return {
    ...assetOf(config, WATCHER, watchingBySettings(config), {
      [CUSTOM_CONTROLLERS_FILE]: [...declared, ...canaryControllers(config)],
      [SHARDS_FILE]: shards,
    }),
    source,
    timeoutSeconds: 900,
    memorySize: watcherMemory(config, shards),
  };
}
