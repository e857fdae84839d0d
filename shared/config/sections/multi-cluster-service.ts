import type { z } from "zod";
import { dryRun, duration, flag, label, list, type Path, quote, section } from "../fields.ts";

export const multiClusterService = section({
  hub: label(48),
  members: list(label(48))
    .refine((names) => names.length > 0, "is empty; name some clusters, or leave it out to mean all of them")
    .optional(),
  /** How long a cluster must fail, or answer again, before its health changes. */
  healthWindow: duration(1, 600).default(30),
  /** How long a provider may be unreachable before its endpoints are withdrawn. Without it they stay. */
  endpointExpiry: duration(1, 7 * 24 * 3600).optional(),
  /** Whether copied endpoints keep their `nodeName` and `hints`. */
  keepTopology: flag().default(false),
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
