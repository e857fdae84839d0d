import type { z } from "zod";
import { dryRun, label, list, type Path, quote, section } from "../fields.ts";

export const multiClusterService = section({
  hub: label(48),
  members: list(label(48)).optional(),
  dryRun: dryRun(),
});

export type MultiClusterServiceConfig = z.output<typeof multiClusterService>;

export function checkMembers(
  { hub, members = [] }: MultiClusterServiceConfig,
  clusters: ReadonlySet<string>,
  report: (path: Path, message: string) => void,
): void {
  const check = (path: Path, name: string) => {
    if (!clusters.has(name))
      report(path, `no cluster is named ${quote(name)}; choose from ${[...clusters].join(", ")}`);
  };
  check(["hub"], hub);
  for (const [i, name] of members.entries()) check(["members", i], name);
}
