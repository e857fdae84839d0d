// What is wrong with a controller's declaration. A JavaScript file has had no compiler look at it. All of this is pure.

import * as z from "zod/mini";
import { stateOf } from "../../shared/aws/state.ts";
import { choice, expecting, labelSelector, optional, section, text } from "../../shared/config/fields.ts";
import { OWN_KEYS } from "../../shared/config/schema.ts";
import { keysOf } from "../../shared/engine/keys.ts";
import { problemsOf } from "../../shared/engine/problems.ts";
import { nextTime } from "../../shared/engine/schedule.ts";
import { messageOf } from "../../shared/errors.ts";
import { KNOWN_ADDRESSES } from "../../shared/fleet/address.ts";
import { PAUSES_KEY } from "../../shared/fleet/control.ts";
import { ERASURES } from "../../shared/fleet/credentials.ts";
import { LEASE_KEY } from "../../shared/fleet/lease.ts";
import { PINS } from "../../shared/fleet/pin.ts";
import { ROSTER } from "../../shared/fleet/roster.ts";
import { kebab } from "../../shared/names.ts";
import type { Controller, Schedule } from "../../shared/sdk/definition.ts";
import { runtimeAlarms } from "../../shared/telemetry/catalog.ts";

/** Besides the configuration's keys: the names of the construct's parts, and those that every object has. */
const RESERVED_NAMES = [...OWN_KEYS, "dryRun", "outboard", "operator", "token", "alarms", "dashboard", "table", "bus"];
const RESERVED_ALARMS = ["DeadLetters", "QueueAge", "WatcherSilent", ...runtimeAlarms.map(({ name }) => name)];
const RESERVED_PARTITIONS = [
  ...[PAUSES_KEY.pk, LEASE_KEY.pk, PINS, ROSTER, KNOWN_ADDRESSES, ERASURES],
  ...[keysOf, problemsOf, stateOf].map((partition) => partition("*", "*")),
];

const code = z.custom((value) => typeof value === "function", expecting("a function"));
const array = <Item extends z.ZodMiniType>(item: Item) => z.array(item, expecting("a list"));
const orCode = (schema: z.ZodMiniType) =>
  z.pipe(
    z.transform((value) => (typeof value === "function" ? [] : value)),
    schema,
  );
const range = (min: number, max: number) =>
  z.custom(
    (value) => Number.isInteger(value) && Number(value) >= min && Number(value) <= max,
    expecting(`a whole number from ${min} to ${max}`),
  );
const words = array(z.string(expecting("a string")));
const yesOrNo = z.boolean(expecting("true or false"));
const partitions = optional(array(text("a partition key such as widgets#*", /^[\w-]+(#[^$]*)?$/)));

const kindFields = {
  apiVersion: text("an API version such as v1 or example.com/v1", /^([a-z0-9][a-z0-9.-]*\/)?[a-z][a-z0-9-]*$/),
  kind: text("a kind such as ConfigMap", /^[A-Z][A-Za-z0-9-]*$/),
  plural: text("the kind's plural in lower case, such as configmaps", /^[a-z][a-z0-9-]*$/),
};
const kind = z.object(kindFields, expecting("a mapping with apiVersion, kind and plural"));
function strictKind(options: Record<string, z.ZodMiniType>) {
  const all = Object.entries({ ...options, limit: z.number(), definition: code }).map(([key, schema]) => [
    key,
    optional(schema),
  ]);
  return section({ ...kindFields, ...Object.fromEntries(all) });
}
const namespace = text("a namespace", /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/);
const primary = strictKind({
  namespace,
  labelSelector: labelSelector(),
  fieldSelector: text(
    "a field selector such as spec.type=LoadBalancer",
    /^[\w.]+(!=|==?)[^,]*(,[\w.]+(!=|==?)[^,]*)*$/,
  ),
  unmatched: choice(["release", "finalize"]),
  view: code,
});
const owned = strictKind({
  namespace: z.union([z.literal("*"), namespace], expecting("a namespace, or *")),
  adopt: yesOrNo,
  replace: yesOrNo,
  deletionPolicy: choice(["Delete", "Retain"]),
});
const metric = z.object({ name: text("a metric's name", /^[\w.-]+$/), dimensions: words }, expecting("a metric"));

export const watchesSchema = array(z.object({ resource: kind, view: code, keys: code }, expecting("a watch")));
export const rbacSchema = array(
  z.object({ apiGroups: words, resources: words, verbs: words }, expecting("an RBAC rule")),
);
const schedule = section({
  name: text("a name"),
  cron: text("a cron expression"),
  timeZone: optional(text("a time zone")),
});
export const schedulesSchema = array(
  schedule.check(
    z.superRefine((given: Schedule, context) => {
      try {
        nextTime(given, Date.now());
      } catch (error) {
        const message = `must have five cron fields, as in 30 3 * * *, and a time zone such as Europe/Berlin: ${messageOf(error)}`;
        context.addIssue({ code: "custom", message });
      }
    }),
  ),
).check(z.refine((all) => new Set(all.map(({ name }) => name)).size === all.length, "has two of one name"));
export const iamSchema = array(z.object({ actions: words, resources: words }, expecting("an IAM rule")));

const fields = {
  title: text("a title"),
  scope: choice(["cluster", "fleet"]),
  settings: z.custom((value) => typeof (value as Controller["settings"])?.["~standard"]?.validate === "function", {
    error: "must be a Standard Schema, such as one of zod's",
  }),
  privateSettings: yesOrNo,
  validate: code,
  needsApproval: code,
  serves: code,
  crds: orCode(words),
  files: words,
  schedules: orCode(schedulesSchema),
  for: primary,
  owns: array(owned),
  children: code,
  reconcile: code,
  finalize: code,
  watches: orCode(watchesSchema),
  reconcileKey: code,
  reconcileFleetKey: code,
  reconcileBatch: code,
  heavyKinds: words,
  resourceOf: code,
  migrateKey: code,
  sweep: code,
  sweepFleet: code,
  tracksTenure: yesOrNo,
  awsEvents: z.record(
    text("a name in CamelCase", /^[A-Z][A-Za-z0-9]*$/),
    z.looseObject({ source: words }, expecting("an event pattern")),
    { error: "must be event patterns by names in CamelCase" },
  ),
  onEvent: code,
  publishes: z.literal([true, false, "ownSource"], expecting("true, false or ownSource")),
  rbac: orCode(rbacSchema),
  iam: orCode(iamSchema),
  clusterIam: code,
  table: section({ write: partitions, shared: partitions, read: partitions, inDryRun: optional(yesOrNo) }),
  diagnose: code,
  panels: array(
    z.object({ title: text("a title"), series: array(z.tuple([metric, z.string()])) }, expecting("a panel")),
  ),
  alarms: array(
    z.object(
      {
        name: text("a name in CamelCase", /^[A-Z][A-Za-z0-9]*$/),
        description: text("a description"),
        metric,
        threshold: z.number(expecting("a number")),
      },
      expecting("an alarm"),
    ),
  ),
  cli: text("the path of a file"),
  memorySize: range(128, 10_240),
  timeoutSeconds: range(10, 900),
  redeliverySeconds: range(10, 43_200),
  keysAtOnce: range(1, 256),
} satisfies Record<Exclude<keyof Controller, "name">, z.ZodMiniType>;

export const declarationSchema = section({
  // With the deployment's, it has to fit in the 64 characters of a function's name.
  name: text("a name in camelCase such as myWidgets", /^[a-z][A-Za-z0-9]*$/).check(
    z.refine((name) => kebab(name).length <= 31, "is too long; it may have 31 characters, and a capital counts as two"),
  ),
  ...Object.fromEntries(Object.entries(fields).map(([key, schema]) => [key, optional(schema)])),
});

/** For a declaration that has the right shape. */
export function inconsistencyIn(controller: Controller): string | undefined {
  const has = (...keys: (keyof Controller)[]) => keys.some((key) => controller[key] !== undefined);
  if (has("children", "reconcile", "finalize", "owns") && !has("for"))
    return "it needs for, which says what kind it reconciles";
  if (has("for") && !has("children", "reconcile", "reconcileBatch")) return "it has for, but no children or reconcile";
  if (has("children") && !controller.owns?.length) return "children needs owns, which lists the kinds that it returns";
  if (controller.for?.unmatched === "finalize" && !has("finalize", "children"))
    return "for.unmatched is finalize, but the controller has neither finalize nor children";
  if (has("reconcileBatch") && has("children", "reconcile", "finalize", "reconcileKey"))
    return "reconcileBatch takes the place of children, reconcile, finalize and reconcileKey";
  if (has("watches") && !has("children", "reconcile", "reconcileKey", "reconcileFleetKey", "reconcileBatch"))
    return "it has watches, but nothing that reconciles their keys";
  if (has("awsEvents") !== has("onEvent")) return "awsEvents and onEvent go together";
  const takesKeys = controller.scope === "fleet" ? "reconcileFleetKey" : "reconcileKey";
  if (has("schedules") && !has(takesKeys)) return `schedules needs ${takesKeys}, which gets their keys`;
  if (!has("for", "watches", "schedules", "sweep", "sweepFleet", "onEvent"))
    return "nothing would ever call it; give it for and reconcile";
  const { timeoutSeconds = 60, redeliverySeconds = timeoutSeconds } = controller;
  return redeliverySeconds < timeoutSeconds ? "redeliverySeconds must not be less than timeoutSeconds" : undefined;
}

/** What it would take from the runtime, or from other controllers. */
export function clashOf(
  { name, alarms = [], table = {} }: Controller,
  others: readonly Controller[],
): string | undefined {
  // A queue of this name would be another's dead-letter queue.
  if (RESERVED_NAMES.includes(name) || name in Object.prototype || name.endsWith("Dead"))
    return `the name ${name} is reserved; choose another`;
  if (others.some((other) => other.name.toLowerCase() === name.toLowerCase()))
    return `another controller is named ${name}; choose another name`;
  const taken = [...RESERVED_ALARMS, ...others.flatMap((other) => other.alarms?.map((alarm) => alarm.name) ?? [])];
  const alarm = alarms.find(
    (each, i) => taken.includes(each.name) || alarms.slice(0, i).some((earlier) => earlier.name === each.name),
  );
  if (alarm) return `another alarm is named ${alarm.name}; choose another name`;

  const owners = [{ name: "the runtime", table: { write: RESERVED_PARTITIONS, shared: [] } }, ...others];
  for (const { name: owner, table: { write = [], shared = [] } = {} } of owners) {
    const isTheirs = (pattern: string) => write.some((theirs) => overlap(pattern, theirs));
    const trespass =
      table.write?.find(isTheirs) ??
      table.read?.find((pattern) => isTheirs(pattern) && !shared.some((open) => open === pattern));
    if (trespass) return `the table partition ${trespass} belongs to ${owner}`;
  }
  return undefined;
}

/** Partitions are owned by their first word. */
const overlap = (a: string, b: string) => a.split("#")[0] === b.split("#")[0];
