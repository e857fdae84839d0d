import { allow, defineController, digest, watch } from "../../shared/sdk.ts";
import { PARTITIONS } from "./ledger.ts";
import { metrics } from "./metrics.ts";
import { reconcileObject } from "./reconcile.ts";
import { kindIdOf, resourceOf, rulesFor, selectionOf } from "./rules.ts";
import { type Rule, settings } from "./settings.ts";
import { sightingOf } from "./sighting.ts";
import { SURVEY, survey, sweep } from "./survey.ts";

const watchOf = (rule: Rule, rules: Rule[]) =>
  watch({
    resource: resourceOf(rule),
    ...selectionOf(rule, rulesFor(rules, kindIdOf(rule))),
    // A kind that is not served is this controller's finding, and no fault of the cluster's.
    optional: true,
    view: (object) => digest(sightingOf(object, [rule])),
    keys: ({ namespace, name }) => [{ kind: kindIdOf(rule), namespace, name }],
  });

export default defineController({
  name: "forward",
  title: "Forwarded events",
  settings,
  watches: ({ settings: { rules } }) => rules.map((rule) => watchOf(rule, rules)),
  reconcileKey: (key, context) => (key.kind === SURVEY ? survey(key.name, context) : reconcileObject(key, context)),
  heavyKinds: [SURVEY],
  sweep,
  cli: "cli.ts",
  rbac: ({ settings: { rules } }) =>
    rules.map((rule) => ({
      ...allow(resourceOf(rule), ["get"]),
      ...(rule.namespace && { namespace: rule.namespace }),
    })),
  table: { write: [PARTITIONS], inDryRun: true },
  publishes: "ownSource",
  keysAtOnce: 32,
  panels: [
    { title: "Events published", series: [[metrics.forwarded, "Sum"]] },
    { title: "Length of a storm, with its backlog", series: [[metrics.storm, "Maximum"]] },
  ],
  alarms: [
    {
      name: "ForwardStorm",
      description: "A cluster has more changes than may be forwarded, for over a minute. Its events are late.",
      metric: metrics.storm,
      threshold: 60,
    },
  ],
});
