import { InvalidSelector, matches, parseSelector, type Requirement } from "../../../../shared/kube/selector.ts";
import { type ApiObject, valueAt } from "./json.ts";
import type { Kind } from "./kind.ts";
import type { Route } from "./route.ts";
import { badRequest, NotModelled } from "./status.ts";

export type Selection = (object: ApiObject) => boolean;

/** Which objects a list or a watch is for. */
export function selectionOf(kind: Kind, { namespace, query: { labelSelector = "", fieldSelector } }: Route): Selection {
  const labels = labelTerms(labelSelector);
  const fields = fieldSelector ? fieldSelector.split(",").map((term) => fieldTerm(kind, term)) : [];
  return (object) =>
    (!namespace || object.metadata.namespace === namespace) &&
    matches(labels, object.metadata.labels) &&
    fields.every((holds) => holds(object));
}

function labelTerms(text: string): Requirement[] {
  try {
    return parseSelector(text);
  } catch (error) {
    throw error instanceof InvalidSelector ? badRequest(`unable to parse requirement: ${error.message}`) : error;
  }
}

function fieldTerm(kind: Kind, term: string): Selection {
  const [, path, operator, value] = /^([^!=]+)(!=|==?)(.*)$/.exec(term) ?? [];
  if (!path) throw badRequest(`invalid selector: '${term}'; can't understand '${term}'`);
  if (path !== "metadata.name" && path !== "metadata.namespace" && !kind.selectable?.includes(path)) {
    throw new NotModelled(`selecting ${kind.plural} by ${path}`);
  }
  const unset = path === "spec.unschedulable" ? "false" : "";
  return (object) => (String(valueAt(object, path) ?? unset) === value) !== (operator === "!=");
}
