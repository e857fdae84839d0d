// From a request's method, path and query to what it asks for.
import type { KubeRequest } from "../../../../shared/kube/transport.ts";
import { NotModelled } from "./status.ts";

const PARAMETERS = new Set([
  ...["labelSelector", "fieldSelector", "limit", "continue", "resourceVersion", "resourceVersionMatch"],
  ...["watch", "allowWatchBookmarks", "timeoutSeconds", "fieldManager", "force", "dryRun", "gracePeriodSeconds"],
]);
const PATH = /^\/(?:api\/(v1)|apis\/(([^/]+)\/[^/]+))\/(.+)$/;
const VERBS = { GET: "get", POST: "create", PUT: "update", PATCH: "patch", DELETE: "delete" };

export type Query = Record<string, string | undefined>;

export interface Route {
  /** As RBAC names it. */
  verb: string;
  apiVersion: string;
  group: string;
  plural: string;
  namespace: string | undefined;
  name: string | undefined;
  subresource: string | undefined;
  query: Query;
}

/** Undefined for a path that names no resource, as those of discovery do. */
export function routeOf({ method, path, query: given = {} }: KubeRequest): Route | undefined {
  const [, core, grouped = "", group = "", rest] = PATH.exec(path) ?? [];
  if (!rest) return undefined;
  const segments = rest.split("/").map(decodeURIComponent);
  const isInNamespace = segments[0] === "namespaces" && segments.length > 2 && segments[2] !== "status";
  const namespace = isInNamespace ? segments.splice(0, 2)[1] : undefined;
  const [plural = "", name, subresource, more] = segments;
  if (more !== undefined) throw new NotModelled(`the path ${path}`);
  const query: Query = {};
  for (const key in given) {
    if (given[key] === undefined) continue;
    if (!PARAMETERS.has(key)) throw new NotModelled(`the parameter ${key}`);
    query[key] = String(given[key]);
  }
  let verb = VERBS[method];
  if (name === undefined && verb === "get") verb = query.watch === "true" ? "watch" : "list";
  if (name === undefined && verb === "delete") verb = "deletecollection";
  return { verb, apiVersion: core ?? grouped, group, plural, namespace, name, subresource, query };
}

/** Whether the real server has this group without any CRD. */
export function isBuiltInGroup(group: string): boolean {
  return !group.includes(".") || group.endsWith(".k8s.io");
}
