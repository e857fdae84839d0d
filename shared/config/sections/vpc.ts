import type { z } from "zod";
import { crossCheck, flag, list, section, text } from "../fields.ts";

const id = (kind: string) => text(`an id such as ${kind}-0123456789abcdef0`, new RegExp(`^${kind}-[0-9a-f]{8,17}$`));

const fields = section({
  id: id("vpc"),
  subnetIds: list(id("subnet")),
  securityGroupIds: list(id("sg")).default([]),
  endpoints: flag().default(false),
  routeTableIds: list(id("rtb")).default([]),
});

export type VpcConfig = z.output<typeof fields>;

export const vpc = fields.check(
  crossCheck<VpcConfig>((config, report, valid) => {
    if (valid("subnetIds") && config.subnetIds.length === 0)
      report(["subnetIds"], "is empty; give a subnet in each zone");
    if (valid("routeTableIds") && config.endpoints === true && config.routeTableIds.length === 0) {
      report(["routeTableIds"], "is missing; DynamoDB's gateway endpoint needs the subnets' route tables");
    }
  }),
);
