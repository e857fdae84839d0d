import type { z } from "zod";
import { choice, dryRun, duration, list, section, text } from "../fields.ts";

export const cloudNodes = section({
  clusterId: text("the id in the cluster's EC2 tags").optional(),
  ipFamilies: list(choice(["ipv4", "ipv6"]))
    .refine((families) => families.length > 0, "is empty; give ipv4, ipv6 or both")
    .refine((families) => new Set(families).size === families.length, "names a family twice; keep one of each")
    .default(["ipv4"]),
  deleteGracePeriod: duration(1, 24 * 3600).default(300),
  dryRun: dryRun(),
});

export type CloudNodesConfig = z.output<typeof cloudNodes>;
