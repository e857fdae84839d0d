// How the operator's file differs from what is deployed. All of this is pure.

import { isDeepStrictEqual } from "node:util";
import { listedIn } from "./groups.ts";
import type { Config } from "./schema.ts";

export interface Difference {
  /** Such as `clusters.east.region`. */
  key: string;
  /** The cluster that it belongs to, if one. */
  cluster: string | undefined;
  file: unknown;
  deployed: unknown;
}

/** Paths on the operator's machine and the alarms' subscribers are no business of a function's, and must not cause a deployment. */
export function deployedForm(config: Config): Config {
  const clusters = listedIn(config).map(({ kubeconfig: _, context: __, ...cluster }) => cluster);
  return JSON.parse(
    JSON.stringify({ ...config, clusters, controllers: undefined, withCanaries: undefined, alarms: undefined }),
  );
}

export function differences(file: Config, deployed: Config): Difference[] {
  const byName = (config: Config) => {
    const { clusters, groups = [], ...rest } = deployedForm(config);
    const named = (all: { name: string }[]) => Object.fromEntries(all.map((each) => [each.name, each]));
    return { ...rest, clusters: named(clusters), groups: named(groups) };
  };
  return compare([], byName(file), byName(deployed));
}

function compare(path: string[], file: unknown, deployed: unknown): Difference[] {
  if (isDeepStrictEqual(file, deployed)) return [];
  if (!isMapping(file) || !isMapping(deployed)) {
    return [{ key: path.join("."), cluster: path[0] === "clusters" ? path[1] : undefined, file, deployed }];
  }
  const own = (mapping: Record<string, unknown>, key: string) =>
    Object.hasOwn(mapping, key) ? mapping[key] : undefined;
  const keys = Object.keys({ ...deployed, ...file });
  return keys.flatMap((key) => compare([...path, key], own(file, key), own(deployed, key)));
}

function isMapping(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function describeDifference({ key, file, deployed }: Difference): string {
  const show = (value: unknown) => {
    if (value === undefined) return "absent";
    return isMapping(value) ? "present" : JSON.stringify(value).slice(0, 120);
  };
  return `${key} is ${show(file)} in the file, and ${show(deployed)} in the deployment`;
}
