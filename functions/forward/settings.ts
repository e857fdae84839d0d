import { type Context, fields } from "../../shared/sdk.ts";
import { DEPLOYMENT_RATE } from "./rate.ts";
import { isSafeInSecret } from "./redact.ts";
import { isEvent, isSecret, kindIdOf } from "./rules.ts";

const { about, crossCheck, flag, integer, label, labelSelector, list, notEmpty, optional, section, text, withDefault } =
  fields;

const path = text(
  "a path with only dots, such as spec.template.spec.containers.image (it passes through lists, and needs no escapes)",
  /^[A-Za-z][\w/:-]*(\.+[\w/:-]+)*$/,
);

const plainRule = section({
  apiVersion: about(
    text("an API version such as v1 or apps/v1", /^([a-z0-9][a-z0-9.-]*\/)?v\d[a-z0-9]*$/),
    "The kind's group and version, such as `apps/v1`",
  ),
  kind: about(text("a kind such as Deployment", /^[A-Z][A-Za-z0-9]*$/), "Such as `Deployment`, or `Event`"),
  plural: about(
    optional(text("the kind's plural in lower case, such as deployments", /^[a-z][a-z0-9-]*$/)),
    "The name that `kubectl api-resources` shows",
    "the regular plural",
  ),
  namespace: about(optional(label(63)), "Narrows the rule, and the rights that it needs", "all"),
  labelSelector: about(optional(labelSelector()), "As for `kubectl -l`"),
  fieldSelector: about(
    optional(text("a field selector such as type=Warning", /^[\w.]+(!=|==?)[^,]*(,[\w.]+(!=|==?)[^,]*)*$/)),
    "As for `kubectl --field-selector`",
  ),
  fields: about(
    optional(list(path).check(notEmpty("name a field, or leave the key out"))),
    "The paths whose values are sent, and whose changes are announced",
    "no values; any change outside the status",
  ),
  announceExisting: about(withDefault(flag(), false), "Also announces the objects that are there before the rule"),
});

export type Rule = fields.Output<typeof plainRule>;

const rule = plainRule.check(
  crossCheck<Rule>((each, report, valid) => {
    if (!["apiVersion", "kind", "plural", "fields"].every((key) => valid(key))) return;
    if (each.apiVersion.startsWith("events.k8s.io/")) report(["apiVersion"], "must be v1, which has the same Events");
    if (isEvent(each) && each.fields)
      report(["fields"], "does not apply to Events, which are sent with their reason, message, count and object");
    for (const [i, name] of (isSecret(each) ? (each.fields ?? []) : []).entries()) {
      if (isSafeInSecret(name)) continue;
      const way = "name type, metadata.labels or a single annotation, or leave out fields to hear of every change";
      report(["fields", i], `${fields.quote(name)} could hold a Secret's value, which is never sent; ${way}`);
    }
  }),
);

const oneVersionEach = crossCheck<Rule[]>((rules, report, valid) => {
  const first = new Map<string, Rule>();
  for (const [i, each] of rules.entries()) {
    if (!valid(i)) continue;
    const { apiVersion } = first.get(kindIdOf(each)) ?? each;
    if (apiVersion === each.apiVersion) first.set(kindIdOf(each), each);
    else report([i, "apiVersion"], `must be ${apiVersion}, as in the other rule for ${each.kind}`);
  }
});

export const settings = section({
  rules: about(
    list(rule).check(notEmpty("add one such as { apiVersion: v1, kind: Node }"), oneVersionEach),
    "Which objects are announced",
  ),
  maxRate: about(
    withDefault(integer(1, DEPLOYMENT_RATE), 20),
    `The most events a second from this cluster. The whole deployment sends at most ${DEPLOYMENT_RATE}`,
  ),
});

export type ForwardContext = Context<fields.Output<typeof settings>>;
