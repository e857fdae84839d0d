import { UsageError } from "../errors.ts";
import type { ClusterConfig, Config } from "./schema.ts";

const MAX_NAMED = 20;

export function clusterNamed(config: Config, name: string): ClusterConfig {
  const cluster = config.clusters.find((each) => each.name === name);
  if (cluster) return cluster;
  const names = config.clusters.slice(0, MAX_NAMED).map((each) => each.name);
  const more = config.clusters.length > MAX_NAMED ? ` and ${config.clusters.length - MAX_NAMED} more` : "";
  throw new UsageError(
    `no cluster is named ${JSON.stringify(name)}; the configuration has ${names.join(", ") || "none"}${more}`,
  );
}
