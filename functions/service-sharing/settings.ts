import { getOrCreate } from "../../shared/collections.ts";
import { STAND_IN, selector, selects } from "../../shared/config/groups.ts";
import { enabledIn } from "../../shared/sdk/definition.ts";
import { type ClusterConfig, type Config, fields, type WithDryRun } from "../../shared/sdk.ts";

const { about, duration, flag, label, list, listOr, notEmpty, optional, quote, section, text, withDefault } = fields;

const namespacePattern = text(
  "a namespace, or the start of one followed by *",
  /^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?|([a-z0-9][a-z0-9-]{0,62})?\*)$/,
);

/** The settings that both APIs have. */
export const commonSettings = {
  members: about(
    listOr(
      list(label(48)).check(notEmpty("name the clusters that may share Services")),
      section({ selector: about(selector(), "Selects the members by their labels, as for `kubectl -l`") }),
    ),
    "The clusters that can provide or consume: listed clusters' names, or `{ selector: env=prod }`. Each of them can add endpoints to the Services that the others share",
  ),
  namespaces: about(
    optional(list(namespacePattern).check(notEmpty("name some namespaces, or leave it out to mean all but kube-*"))),
    "Where sharing is allowed: names, or beginnings such as `shop-*`. Only an entry that starts with `kube-` matches Kubernetes's own",
    "all but `kube-*`",
  ),
  healthWindow: about(
    withDefault(duration(1, 600), 30),
    "How long a cluster must fail, or answer again, before its health changes",
  ),
  endpointExpiry: about(
    optional(duration(1, 7 * 24 * 3600)),
    "How long a provider may be unreachable before its endpoints are withdrawn",
    "never",
  ),
  keepTopology: about(
    withDefault(flag(), false),
    "Copies each endpoint's `nodeName` and `hints`. Set it only if node names are unique across the fleet, and zone names mean the same everywhere",
  ),
};

export type Settings = WithDryRun<{
  [Key in keyof typeof commonSettings]: fields.Output<(typeof commonSettings)[Key]>;
}>;

/** With names it runs in every listed cluster, because one that was taken out of `members` has copies to remove. */
export function serves({ members, hub }: Pick<Settings, "members"> & { hub?: string }) {
  return Array.isArray(members) ? ("listed" as const) : { ...members, names: hub ? [hub] : [] };
}

export interface Membership {
  members: string[];
  /** Wherever the controller runs. */
  served: string[];
  /** Clusters where it does not run, and whose endpoints must stay if it once did. A label may have been mistyped. */
  dropped: { name: string; isKnownFrozen: boolean }[];
}

const memberships = new WeakMap<Config, Map<string, Membership>>();

/** `key` is the controller's name. */
export function membershipOf(config: Config, key: string): Membership {
  const known = memberships.get(config) ?? new Map<string, Membership>();
  memberships.set(config, known);
  return getOrCreate(known, key, () => {
    const { members } = config[key] as Settings;
    const { served = [], others = [] } = Object.groupBy(config.clusters, (cluster) =>
      enabledIn({ name: key, scope: "fleet", serves }, cluster, config) ? "served" : "others",
    );
    const isMember = (each: ClusterConfig) =>
      Array.isArray(members) ? members.includes(each.name) : selects(members.selector, each);
    const isFrozen = ({ joined }: ClusterConfig) =>
      joined !== undefined && [...Object.keys(joined.runs), ...(joined.frozen ?? [])].includes(key);
    return {
      members: served.filter(isMember).map(({ name }) => name),
      served: served.map(({ name }) => name),
      dropped: others.flatMap((each) =>
        !each.joined || isFrozen(each) ? { name: each.name, isKnownFrozen: isFrozen(each) } : [],
      ),
    };
  });
}

export const membersOf = (config: Config, key: string) => membershipOf(config, key).members;

/** Checks the clusters that the settings under that key name. */
export function checkClusters(key: string) {
  return (config: Config, report: (path: fields.Path, message: string) => void): void => {
    const { hub, members = [] } = (config[key] ?? {}) as Partial<Settings> & { hub?: string };
    const clusters = config.clusters.map(({ name }) => name).filter((name) => name !== STAND_IN);
    const check = (path: fields.Path, name: string) => {
      if (clusters.includes(name)) return;
      const advice = clusters.length > 0 ? `choose from ${clusters.join(", ")}` : "list it under clusters";
      report([key, ...path], `no cluster is named ${quote(name)}; ${advice}`);
    };
    if (hub !== undefined) check(["hub"], hub);
    if (Array.isArray(members)) for (const [i, name] of members.entries()) check(["members", i], name);
    else if (!config.clusters.some((cluster) => selects(members.selector, cluster)))
      report([key, "members", "selector"], "selects no listed cluster, and none that a group could have; correct it");
  };
}

export const isSystem = (namespace: string) => namespace.startsWith("kube-");

/** Why nothing in the namespace may be shared, if so. Kubernetes's own are matched only by an entry that says `kube-`. */
export function namespaceRefusal(namespace: string, { namespaces = ["*"] }: Settings): string | undefined {
  const isListed = namespaces.some(
    (entry) =>
      isSystem(entry) === isSystem(namespace) &&
      (entry.endsWith("*") ? namespace.startsWith(entry.slice(0, -1)) : namespace === entry),
  );
  return isListed
    ? undefined
    : `the namespace ${namespace} is not shared unless Outboard's namespaces setting lists it`;
}
