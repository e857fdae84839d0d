import * as z from "zod/mini";
import { about, crossCheck, expecting, flag, list, type Output, section, text, withDefault } from "./fields.ts";

const id = (kind: string) => text(`an id such as ${kind}-0123456789abcdef0`, new RegExp(`^${kind}-[0-9a-f]{8,17}$`));

/** Their endpoints are routes, not interfaces. */
export const GATEWAY_SERVICES = ["dynamodb", "s3"];
const SERVICES = "true, false or a list of services such as [sqs, events]";

const fields = section({
  id: about(id("vpc"), "The VPC's id"),
  subnetIds: about(list(id("subnet")), "A subnet in each zone"),
  securityGroupIds: about(withDefault(list(id("sg")), []), "Groups that the functions get besides their own"),
  endpoints: about(
    withDefault(z.union([flag(), list(text(SERVICES, /^[a-z][a-z0-9.-]*$/))], expecting(SERVICES)), false),
    "Which VPC endpoints the stack makes: `false` for none, `true` for all that are needed, or a list of services",
  ),
  routeTableIds: about(withDefault(list(id("rtb")), []), "The subnets' route tables, for gateway endpoints"),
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
