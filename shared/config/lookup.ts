import { UsageError } from "../errors.ts";
import type { ClusterConfig, Config } from "./schema.ts";

export function clusterNamed(config: Config, name: string): ClusterConfig {
  const cluster = config.clusters.find((each) => each.name === name);
  if (cluster) return cluster;
  const names = config.clusters.map((each) => each.name).join(", ");
  throw new UsageError(`no cluster is named ${JSON.stringify(name)}; the configuration has ${names}`);
}
