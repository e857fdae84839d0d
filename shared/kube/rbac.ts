import { groupOf, type Resource } from "./resources.ts";

export interface RbacRule {
  apiGroups: string[];
  resources: string[];
  verbs: string[];
  resourceNames?: string[];
  /** Confines the rule to one namespace. */
  namespace?: string;
}

/** An RBAC rule, such as `allow(NODES, ["patch"], "status")`. */
export function allow(resource: Resource, verbs: string[], subresource?: string): RbacRule {
  const name = subresource ? `${resource.plural}/${subresource}` : resource.plural;
  return { apiGroups: [groupOf(resource)], resources: [name], verbs };
}

/** One rule for each target. */
export function merged(rules: RbacRule[]): RbacRule[] {
  const byTarget = new Map<string, RbacRule>();
  for (const rule of rules) {
    const target = JSON.stringify([rule.apiGroups, rule.resources, rule.resourceNames, rule.namespace]);
    byTarget.set(target, {
      ...rule,
      verbs: [...new Set([...(byTarget.get(target)?.verbs ?? []), ...rule.verbs])].sort(),
    });
  }
  return [...byTarget.values()];
}
