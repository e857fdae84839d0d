import type { z } from "zod";
import { type Family, parseCidr } from "../../net/cidr.ts";
import { choice, cidr, crossCheck, dryRun, flag, integer, label, list, section } from "../fields.ts";

const fields = section({
  clusterCidrs: list(cidr()).default([]),
  serviceCidrs: list(cidr()).default([]),
  nodeMaskSizeIPv4: integer(1, 32).default(24),
  nodeMaskSizeIPv6: integer(1, 128).default(64),
  network: label(48).optional(),
  allocator: choice(["range", "cloud"]).default("range"),
  pools: flag().default(false),
  dryRun: dryRun(),
});

export type PodCidrsConfig = z.output<typeof fields>;

export const podCidrs = fields.check(
  crossCheck<PodCidrsConfig>((config, report, valid) => {
    if (!valid("clusterCidrs")) return;
    if (config.clusterCidrs.length === 0 && !config.pools) {
      report(["clusterCidrs"], "is missing; give one range, or one of each family, or set pools: true");
    }
    const families = new Set<Family>();
    for (const [i, range] of config.clusterCidrs.entries()) {
      const { family, prefix } = parseCidr(range);
      if (families.has(family)) report(["clusterCidrs", i], `is a second IPv${family} range; keep one per family`);
      families.add(family);
      const key = `nodeMaskSizeIPv${family}` as const;
      if (valid(key) && config[key] < prefix) {
        report([key], `a /${config[key]} does not fit in ${range}; use ${prefix} or more, or a wider range`);
      }
    }
  }),
);
