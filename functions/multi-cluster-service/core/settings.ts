import { type Config, fields, type WithDryRun } from "../../../shared/sdk.ts";

const { about, duration, flag, label, list, notEmpty, optional, quote, text, withDefault } = fields;

const namespacePattern = text(
  "a namespace, or the start of one followed by *",
  /^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?|([a-z0-9][a-z0-9-]{0,62})?\*)$/,
);

/** The settings that both APIs have. */
export const commonSettings = {
  members: about(
    list(label(48)).check(notEmpty("name the clusters that may share Services")),
    "The clusters that can provide or consume. Each of them can add endpoints to the Services that the others share",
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

export function membersOf(config: Config, { members }: Settings): string[] {
  return config.clusters.map(({ name }) => name).filter((name) => members.includes(name));
}

/** Checks the clusters that the settings under that key name. */
export function checkClusters(key: string) {
  return (config: Config, report: (path: fields.Path, message: string) => void): void => {
    const { hub, members = [] } = (config[key] ?? {}) as Partial<Settings> & { hub?: string };
    const clusters = config.clusters.map(({ name }) => name);
    const check = (path: fields.Path, name: string) => {
      if (clusters.includes(name)) return;
      report([key, ...path], `no cluster is named ${quote(name)}; choose from ${clusters.join(", ")}`);
    };
    if (hub !== undefined) check(["hub"], hub);
    for (const [i, name] of members.entries()) check(["members", i], name);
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
