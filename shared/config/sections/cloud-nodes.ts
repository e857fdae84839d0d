import { choice, dryRun, duration, list, section, text } from "../fields.ts";

export const cloudNodes = section({
  clusterId: text("the id in the cluster's EC2 tags").optional(),
  ipFamilies: list(choice(["ipv4", "ipv6"])).default(["ipv4"]),
  deleteGracePeriod: duration(1, 24 * 3600).default(300),
  dryRun: dryRun(),
});
