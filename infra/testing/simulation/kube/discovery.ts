// The documents that say what the server serves.
import type { Fields } from "./json.ts";
import type { Kind } from "./kind.ts";
import { PODS } from "./pods.ts";
import { isBuiltInGroup } from "./route.ts";
import { NotModelled, noSuchPath } from "./status.ts";

const VERBS = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];
const PART_VERBS = ["get", "patch", "update"];

export function discover(kinds: Kind[], path: string): Fields {
  if (path === "/version") return { major: "1", minor: "34", gitVersion: "v1.34.0" };
  if (path === "/api") return { kind: "APIVersions", versions: ["v1"] };
  if (path === "/apis") return { kind: "APIGroupList", apiVersion: "v1", groups: groupsOf(kinds) };
  const [, openApi, core, grouped, group = ""] =
    /^(\/openapi\/v3)?\/(?:api\/(v1)|apis\/(([^/]+)\/[^/]+))$/.exec(path) ?? [];
  const groupVersion = core ?? grouped;
  const served = kinds.filter(({ apiVersion }) => apiVersion === groupVersion);
  if (served.length === 0) throw isBuiltInGroup(group) ? new NotModelled(`the path ${path}`) : noSuchPath();
  if (!openApi)
    return { kind: "APIResourceList", apiVersion: "v1", groupVersion, resources: served.flatMap(resourcesOf) };
  // The model prunes no field of a built-in kind, so it publishes no schema for one.
  const custom = served.filter(({ published }) => published);
  return { openapi: "3.0.0", components: { schemas: Object.fromEntries(custom.map(componentOf)) } };
}

const versionOf = ({ apiVersion }: Kind) => apiVersion.slice(apiVersion.indexOf("/") + 1);

/** Stable versions come before betas, and those before alphas. Within each, the higher number comes first. */
function rankOf(version: string): number {
  const [, major = 0, stage = "", minor = 0] = /^v(\d+)(?:(alpha|beta)(\d+))?$/.exec(version) ?? [];
  return ["alpha", "beta", ""].indexOf(stage) * 1e6 + Number(major) * 1e3 + Number(minor);
}

function groupsOf(kinds: Kind[]): Fields[] {
  const groups = Map.groupBy(kinds, ({ group }) => group);
  groups.delete("");
  return [...groups].map(([name, members]) => {
    const versions = [...new Set(members.map(versionOf))]
      .sort((a, b) => rankOf(b) - rankOf(a))
      .map((version) => ({ groupVersion: `${name}/${version}`, version }));
    return { name, versions, preferredVersion: versions[0] };
  });
}

function resourcesOf(served: Kind): Fields[] {
  const { plural, kind, namespaced, status, scale } = served;
  const part = (name: string, fields: Fields) => ({
    name: `${plural}/${name}`,
    singularName: "",
    namespaced,
    ...fields,
  });
  return [
    { name: plural, singularName: kind.toLowerCase(), namespaced, kind, verbs: VERBS },
    ...(status ? [part("status", { kind, verbs: PART_VERBS })] : []),
    ...(scale ? [part("scale", { group: "autoscaling", version: "v1", kind: "Scale", verbs: PART_VERBS })] : []),
    ...(served === PODS
      ? [part("eviction", { group: "policy", version: "v1", kind: "Eviction", verbs: ["create"] })]
      : []),
  ];
}

function componentOf(served: Kind): [string, Fields] {
  const { group, kind, published } = served;
  const version = versionOf(served);
  const metadata = { allOf: [{ $ref: "#/components/schemas/io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta" }] };
  const properties = { ...published?.properties, apiVersion: { type: "string" }, kind: { type: "string" }, metadata };
  const schema = { ...published, properties, "x-kubernetes-group-version-kind": [{ group, kind, version }] };
  return [[...group.split(".").reverse(), version, kind].join("."), schema];
}
