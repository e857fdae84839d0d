import { type Config, fields, type WithDryRun } from "../../shared/sdk.ts";

const { duration, flag, label, list, notEmpty, optional, quote, section, withDefault } = fields;

export const settings = section({
  hub: label(48),
  members: optional(list(label(48)).check(notEmpty("name some clusters, or leave it out to mean all of them"))),
  /** How long a cluster must fail, or answer again, before its health changes. */
  healthWindow: withDefault(duration(1, 600), 30),
  /** How long a provider may be unreachable before its endpoints are withdrawn. Without it they stay. */
  endpointExpiry: optional(duration(1, 7 * 24 * 3600)),
  /** Whether copied endpoints keep their `nodeName` and `hints`. */
  keepTopology: withDefault(flag(), false),
});

export type MultiClusterServiceConfig = WithDryRun<fields.Output<typeof settings>>;

export const settingsIn = (config: Config) => config.multiClusterService as MultiClusterServiceConfig | undefined;

export function checkMembers(config: Config, report: (path: fields.Path, message: string) => void): void {
  const own = settingsIn(config);
  const clusters = config.clusters.map(({ name }) => name);
  const check = (path: fields.Path, name: string) => {
    if (clusters.includes(name)) return;
    report(["multiClusterService", ...path], `no cluster is named ${quote(name)}; choose from ${clusters.join(", ")}`);
  };
  if (own) check(["hub"], own.hub);
  for (const [i, name] of own?.members?.entries() ?? []) check(["members", i], name);
}
