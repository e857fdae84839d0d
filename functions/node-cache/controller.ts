import { autoScalingTerminations, spotInterruptions } from "../../shared/ec2/events.ts";
import { taintOf, UNINITIALIZED_TAINT } from "../../shared/kube/nodes.ts";
import {
  allow,
  CONFIG_MAPS,
  defineController,
  NODES,
  type RbacRule,
  SECRETS,
  stateChangesTo,
  watch,
} from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { NODE, PARTITIONS } from "./entry.ts";
import { onEvent } from "./event.ts";
import { dynaKubes, factsOf, hostsOf } from "./facts.ts";
import { metrics } from "./metrics.ts";
import { reconcileBatch } from "./reconcile.ts";
import { type DynatraceConfig, settings } from "./settings.ts";
import { sweep, sweepFleet } from "./sweep.ts";

const SHUTDOWN_STATES = ["stopping", "stopped", "shutting-down", "terminated"];

const nodeWatch = watch({
  resource: NODES,
  view(node) {
    const { ip, ...facts } = factsOf(node);
    // Initialisation writes the addresses and then the provider id. One hint does for both.
    return { ...facts, ip: taintOf(node, UNINITIALIZED_TAINT) ? undefined : ip };
  },
  keys({ name, uid, before, after }) {
    if (after) return [{ kind: NODE, name, uid }];
    const { instanceId, ip } = before ?? {};
    const tombstone = {
      at: String(clock.now()),
      ...(instanceId && { instanceId }),
      ...(ip && { ip: ip.slice(0, 64) }),
    };
    return [{ kind: NODE, name, uid, tombstone }];
  },
});

const dynaKubeWatch = (settings: DynatraceConfig) =>
  watch({
    resource: dynaKubes(settings),
    namespace: settings.namespace,
    view: hostsOf,
    // A Node that drops out of the list keeps its owner, so only additions and new IPs matter.
    keys: ({ before, after }) =>
      [...(after ?? [])]
        .filter(([name, ip]) => NODE_NAME.test(name) && !(before?.has(name) && before.get(name) === ip))
        .map(([name]) => ({ kind: NODE, name })),
  });

const NODE_NAME = /^[a-z0-9][a-z0-9.-]{0,252}$/;

export default defineController({
  name: "nodeCache",
  title: "Termination notices",
  settings,
  // The URL of a webhook often holds its token.
  privateSettings: true,
  watches: ({ settings: { dynatrace } }) => [nodeWatch, ...(dynatrace ? [dynaKubeWatch(dynatrace)] : [])],
  // Each entry has a lease of its own, and a batch shares one list of DynaKubes.
  reconcileBatch,
  resourceOf: () => NODES,
  sweep,
  sweepFleet,
  onEvent,
  cli: "cli.ts",
  rbac({ settings: { webhook, dynatrace } }) {
    const rules: RbacRule[] = [allow(NODES, ["get"])];
    if (webhook?.signingSecret) {
      const { namespace, name } = webhook.signingSecret;
      rules.push({ ...allow(SECRETS, ["get"]), namespace, resourceNames: [name] });
    }
    if (dynatrace) {
      // Each DynaKube names its own, so they cannot be listed here.
      rules.push(
        ...[SECRETS, CONFIG_MAPS].map((kind) => ({ ...allow(kind, ["get"]), namespace: dynatrace.namespace })),
      );
    }
    return rules;
  },
  table: { write: [PARTITIONS], inDryRun: true },
  publishes: true,
  awsEvents: {
    InstanceState: stateChangesTo(SHUTDOWN_STATES),
    SpotInterruption: spotInterruptions,
    AutoScalingTermination: autoScalingTerminations,
  },
  panels: [
    { title: "Notices sent", series: [[metrics.sent, "Sum"]] },
    { title: "Failed attempts to send a notice", series: [[metrics.failed, "Sum"]] },
    { title: "Age of the oldest undelivered notice", series: [[metrics.undelivered, "Maximum"]] },
  ],
  alarms: [
    {
      name: "NoticesUndelivered",
      description: "A termination notice has not reached one of its destinations for 15 minutes.",
      metric: metrics.undelivered,
      threshold: 900,
    },
  ],
});
