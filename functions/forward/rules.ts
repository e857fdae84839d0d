// What follows from a rule. All of this is pure.
import { digest, groupOf, matches, parseSelector, type Resource } from "../../shared/sdk.ts";
import type { Rule } from "./settings.ts";

function pluralOf({ kind, plural }: Rule): string {
  const word = kind.toLowerCase();
  if (plural || word === "endpoints") return plural ?? word;
  return /(s|x|ch|sh)$/.test(word) ? `${word}es` : `${word.replace(/([^aeiou])y$/, "$1ie")}s`;
}

export const resourceOf = (rule: Rule): Resource => ({
  apiVersion: rule.apiVersion,
  kind: rule.kind,
  plural: pluralOf(rule),
});

/** Such as `deployments.apps`. It is the `kind` of an object's key, and outlasts a change of API version. */
export const kindIdOf = (rule: Rule) => [pluralOf(rule), groupOf(rule)].filter(Boolean).join(".");

export const rulesFor = (rules: Rule[], kindId: string) => rules.filter((rule) => kindIdOf(rule) === kindId);

// The plural decides what the API server returns, whatever the rule calls it.
export const isSecret = (rule: Rule) => kindIdOf(rule) === "secrets";
export const isEvent = (rule: Rule) => kindIdOf(rule) === "events";

/** Rules of one kind that select the same objects have the same id. */
export const selectionIdOf = ({ namespace, labelSelector, fieldSelector }: Rule) =>
  digest([namespace, labelSelector, fieldSelector]);

/** For a list or a watch. The API server leaves a Secret's data out, unless some rule needs the Secret's `type`. */
export function selectionOf(rule: Rule, rulesOfKind: Rule[]) {
  const { namespace, labelSelector, fieldSelector } = rule;
  const paths = rulesOfKind.flatMap(({ fields = [] }) => fields);
  const metadataOnly = isSecret(rule) && paths.every((path) => path.startsWith("metadata."));
  return { namespace, labelSelector, ...(fieldSelector && { fieldSelector }), metadataOnly };
}

interface Labelled {
  namespace?: string | undefined;
  labels: Record<string, string>;
}

/** Whether the namespace and the labels suit the rule. Only the API server can judge a field selector. */
export function admits(rule: Rule, { namespace, labels }: Labelled): boolean {
  return (rule.namespace ?? namespace) === namespace && matches(parseSelector(rule.labelSelector ?? ""), labels);
}

/** Whether the rule, as it is today, selects the object as it was when it was seen. */
export function selected(rule: Rule, seen: Labelled & { fieldSelectors: string[] }): boolean {
  return admits(rule, seen) && (!rule.fieldSelector || seen.fieldSelectors.includes(rule.fieldSelector));
}
