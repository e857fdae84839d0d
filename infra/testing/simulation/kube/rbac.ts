import type { RbacRule } from "../../../../shared/kube/rbac.ts";
import type { Route } from "./route.ts";
import { forbidden } from "./status.ts";

export type Access = Pick<Route, "verb" | "group" | "plural" | "subresource" | "namespace" | "name">;

const resourceOf = ({ plural, subresource }: Access) => (subresource ? `${plural}/${subresource}` : plural);
const covers = (list: string[], value: string) => list.includes(value) || list.includes("*");

export class Authorizer {
  readonly rules = new Map<string | undefined, RbacRule[]>();

  allows(user: string | undefined, access: Access): boolean {
    const { verb, group, plural, subresource, name } = access;
    // A namespace counts as being within itself.
    const namespace = plural === "namespaces" ? name : access.namespace;
    const grants = (rule: RbacRule) =>
      covers(rule.verbs, verb) &&
      covers(rule.apiGroups, group) &&
      (covers(rule.resources, resourceOf(access)) || rule.resources.includes(`*/${subresource}`)) &&
      (!rule.resourceNames?.length || rule.resourceNames.includes(name ?? "")) &&
      (!rule.namespace || rule.namespace === namespace);
    return this.rules.get(user)?.some(grants) ?? true;
  }

  check(user: string | undefined, route: Route): void {
    // A list or a watch of one name needs only the right to that name.
    const name = route.name ?? /(?:^|,)metadata\.name==?([^,]+)/.exec(route.query.fieldSelector ?? "")?.[1];
    if (this.allows(user, { ...route, name })) return;
    const scope = route.namespace ? `in the namespace "${route.namespace}"` : "at the cluster scope";
    const what = `${route.verb} resource "${resourceOf(route)}" in API group "${route.group}"`;
    throw forbidden(route, name, `User "${user}" cannot ${what} ${scope}`);
  }
}
