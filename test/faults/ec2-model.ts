// One region of EC2 in memory. moto takes too long over hundreds of instances, and cannot lag or forget one.
import { refusal } from "../../infra/testing/index.ts";

export const REGION = "eu-west-1";
export const ROUTE_TABLE = "rtb-0123456789abcdef0";

const item = (content) => `<item>${content}</item>`;
const tags = (fields) =>
  Object.entries(fields)
    .map(([name, value]) => `<${name}>${value}</${name}>`)
    .join("");

export class Ec2Model {
  readonly instances = new Map();
  /** By destination: the instance that it leads to, and whether someone else made the route. */
  readonly routes = new Map();
  #checker;

  constructor(checker) {
    this.#checker = checker;
  }

  /** While an instance is `hidden`, EC2 says that it knows no such thing. */
  launch() {
    const n = this.instances.size + 1;
    const instance = {
      id: `i-e${n.toString(16).padStart(16, "0")}`,
      ip: `172.16.${n >> 8}.${n & 255}`,
      state: "running",
      hidden: false,
      check: true,
    };
    this.instances.set(instance.id, instance);
    return instance;
  }

  /** For `deployed.intercept`. */
  readonly intercept = (call, forward) => {
    if (call.service !== "ec2" || !call.headers.authorization.includes(`/${REGION}/`)) return forward(call);
    const answer = this.#answer(call.operation, call.input);
    if (answer.error) return refusal(call, answer.error, "as modelled");
    return { status: 200, body: `<${call.operation}Response>${answer}</${call.operation}Response>` };
  };

  #answer(action, input) {
    const listed = (prefix) => Object.entries(input).flatMap(([key, value]) => (key.startsWith(prefix) ? value : []));
    const known = (ids) => ids.map((id) => this.instances.get(id)).filter((each) => each && !each.hidden);
    const cidr = input.DestinationCidrBlock ?? input.DestinationIpv6CidrBlock;
    if (/^(Replace|Delete)Route$/.test(action)) {
      this.#checker.chance("No foreign route is changed: routes replaced or deleted");
      if (this.routes.get(cidr)?.isForeign) this.#checker.violations.push(`${action} on the foreign route to ${cidr}`);
      if (!this.routes.has(cidr)) return { error: "InvalidRoute.NotFound" };
    }
    if (input.InstanceId && known([input.InstanceId]).length === 0) return { error: "InvalidInstanceID.NotFound" };
    switch (action) {
      case "DescribeInstances": {
        const named = listed("InstanceId.");
        if (known(named).length < named.length) return { error: "InvalidInstanceID.NotFound" };
        return `<reservationSet>${item(
          `<instancesSet>${known([...named, ...listed("Filter.1.Value.")])
            .map(describe)
            .join("")}</instancesSet>`,
        )}</reservationSet>`;
      }
      case "DescribeAvailabilityZones":
        return `<availabilityZoneInfo>${item(tags({ zoneName: `${REGION}a`, zoneId: "euw1-az1" }))}</availabilityZoneInfo>`;
      case "DescribeInstanceTopology":
        return "<instanceSet></instanceSet>";
      case "DescribeNetworkInterfaces": {
        const attached = known(listed("Filter.1.Value.").map((id) => id.replace("eni-", "i-"))).filter(
          ({ state }) => state !== "terminated",
        );
        return `<networkInterfaceSet>${attached.map(({ id }) => item(tags({ networkInterfaceId: interfaceOf(id), attachment: tags({ instanceId: id }) }))).join("")}</networkInterfaceSet>`;
      }
      case "DescribeRouteTables":
        return `<routeTableSet>${item(tags({ routeTableId: ROUTE_TABLE, routeSet: [...this.routes].map(([to, { id }]) => describeRoute(to, this.instances.get(id))).join("") }))}</routeTableSet>`;
      case "CreateRoute":
      case "ReplaceRoute":
        if (action === "CreateRoute" && this.routes.has(cidr)) return { error: "RouteAlreadyExists" };
        if (this.instances.get(input.InstanceId).state !== "running") return { error: "IncorrectInstanceState" };
        this.routes.set(cidr, { id: input.InstanceId });
        return "<return>true</return>";
      case "DeleteRoute":
        this.routes.delete(cidr);
        return "<return>true</return>";
      case "ModifyInstanceAttribute":
        this.instances.get(input.InstanceId).check = input["SourceDestCheck.Value"] === "true";
        return "<return>true</return>";
      default:
        throw new Error(`the model of EC2 has no ${action}`);
    }
  }
}

const interfaceOf = (id) => id.replace("i-", "eni-");

function describe({ id, ip, state, check }) {
  const addresses = item(tags({ privateIpAddress: ip }));
  const networkInterface = tags({
    networkInterfaceId: interfaceOf(id),
    status: "in-use",
    attachment: tags({ deviceIndex: 0 }),
    privateIpAddressesSet: addresses,
  });
  return item(
    tags({
      ...{
        instanceId: id,
        instanceType: "m5.large",
        instanceState: tags({ name: state }),
        vpcId: "vpc-12345678",
        sourceDestCheck: check,
      },
      placement: tags({ availabilityZone: `${REGION}a` }),
      networkInterfaceSet: state === "terminated" ? "" : item(networkInterface),
    }),
  );
}

function describeRoute(cidr, { id, state }) {
  const destination = { [cidr.includes(":") ? "destinationIpv6CidrBlock" : "destinationCidrBlock"]: cidr };
  const target = { networkInterfaceId: interfaceOf(id), ...(state !== "terminated" && { instanceId: id }) };
  return item(
    tags({ ...destination, ...target, origin: "CreateRoute", state: state === "running" ? "active" : "blackhole" }),
  );
}
