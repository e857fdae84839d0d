import { crossCheck, flag, list, type Output, section, text, withDefault } from "./fields.ts";

const id = (kind: string) => text(`an id such as ${kind}-0123456789abcdef0`, new RegExp(`^${kind}-[0-9a-f]{8,17}$`));

const fields = section({
  id: id("vpc"),
  subnetIds: list(id("subnet")),
  securityGroupIds: withDefault(list(id("sg")), []),
  endpoints: withDefault(flag(), false),
  routeTableIds: withDefault(list(id("rtb")), []),
});

export type VpcConfig = Output<typeof fields>;

export const vpc = fields.check(
  crossCheck<VpcConfig>((config, report, valid) => {
    if (valid("subnetIds") && config.subnetIds.length === 0)
      report(["subnetIds"], "is empty; give a subnet in each zone");
    if (valid("routeTableIds") && config.endpoints === true && config.routeTableIds.length === 0) {
      report(["routeTableIds"], "is missing; DynamoDB's gateway endpoint needs the subnets' route tables");
    }
  }),
);
