import { fields, type WithDryRun } from "../../shared/sdk.ts";

const { choice, distinct, duration, list, notEmpty, optional, section, text, withDefault } = fields;

export const settings = section({
  clusterId: optional(text("the id in the cluster's EC2 tags")),
  ipFamilies: withDefault(
    list(choice(["ipv4", "ipv6"])).check(notEmpty("give ipv4, ipv6 or both"), distinct("a family")),
    ["ipv4"],
  ),
  deleteGracePeriod: withDefault(duration(1, 24 * 3600), 300),
});

export type Settings = WithDryRun<fields.Output<typeof settings>>;
