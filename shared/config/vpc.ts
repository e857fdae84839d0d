import * as z from "zod/mini";
import { crossCheck, expecting, flag, list, type Output, section, text, withDefault } from "./fields.ts";

const id = (kind: string) => text(`an id such as ${kind}-0123456789abcdef0`, new RegExp(`^${kind}-[0-9a-f]{8,17}$`));

/** Their endpoints are routes, not interfaces. */
export const GATEWAY_SERVICES = ["dynamodb", "s3"];
const SERVICES = "true, false or a list of services such as [sqs, events]";

const fields = section({
  id: id("vpc"),
  subnetIds: list(id("subnet")),
  securityGroupIds: withDefault(list(id("sg")), []),
  endpoints: withDefault(z.union([flag(), list(text(SERVICES, /^[a-z][a-z0-9.-]*$/))], expecting(SERVICES)), false),
  routeTableIds: withDefault(list(id("rtb")), []),
});

export type VpcConfig = Output<typeof fields>;

export const vpc = fields.check(
  crossCheck<VpcConfig>((config, report, valid) => {
    if (valid("subnetIds") && config.subnetIds.length === 0)
      report(["subnetIds"], "is empty; give a subnet in each zone");
    const { endpoints } = config;
    const hasGateway = Array.isArray(endpoints) ? endpoints.some((each) => GATEWAY_SERVICES.includes(each)) : endpoints;
    if (valid("routeTableIds") && hasGateway === true && config.routeTableIds.length === 0) {
      report(["routeTableIds"], "is missing; a gateway endpoint, such as DynamoDB's, needs the subnets' route tables");
    }
  }),
);
