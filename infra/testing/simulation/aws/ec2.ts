// EC2 in one account and region: instances, their scheduled events, and route tables.
import type * as sdk from "@aws-sdk/client-ec2";
import { awsError, notModelled } from "./call.ts";

export const ROUTE_TABLE = "rtb-0123456789abcdef0";
const VPC = "vpc-12345678";
const LOCAL_ROUTE: sdk.Route = { DestinationCidrBlock: "172.31.0.0/16", GatewayId: "local", State: "active" };

/** A test changes these fields as it likes. No change sends an event. */
export interface Instance {
  id: string;
  ip: string;
  ipv6?: string[];
  /** Its network nodes, from the top layer down. */
  topology?: string[];
  zone: string;
  type: string;
  state: sdk.InstanceStateName;
  /** EC2 says that it knows no such instance, as when it lags or has forgotten it. */
  hidden: boolean;
  /** The source and destination check. */
  check: boolean;
  tags: Record<string, string>;
  /** A scheduled reboot. The description of one that is over starts with `[Completed]` or `[Canceled]`. */
  maintenance?: { start: number; description: string } | undefined;
}

type Destination = Pick<sdk.CreateRouteRequest, "RouteTableId" | "DestinationCidrBlock" | "DestinationIpv6CidrBlock">;

const tagList = (tags: Instance["tags"]) => Object.entries(tags).map(([Key, Value]) => ({ Key, Value }));
const interfaceOf = (id: string) => id.replace("i-", "eni-");
const nameOf = ({ ip, zone }: Instance) => `ip-${ip.replaceAll(".", "-")}.${zone.slice(0, -1)}.compute.internal`;
const destinationOf = (input: Destination) => input.DestinationCidrBlock ?? input.DestinationIpv6CidrBlock ?? "";

const FILTERS: Record<string, (instance: Instance) => string | undefined> = {
  "instance-id": ({ id }) => id,
  "instance-state-name": ({ state }) => state,
  "private-dns-name": nameOf,
  "private-ip-address": ({ ip }) => ip,
  "network-interface-id": ({ id }) => interfaceOf(id),
  "event.code": ({ maintenance }) => maintenance && "system-reboot",
};

export class Ec2 {
  readonly instances = new Map<string, Instance>();
  /** By destination: the instance that it leads to, and whether someone else made the route. */
  readonly routes = new Map<string, { id: string; isForeign?: boolean }>();
  /** By id. The field above has the entries of the table that is there from the start. */
  readonly tables = new Map([[ROUTE_TABLE, { routes: this.routes, tags: {} as Instance["tags"] }]]);
  readonly #region: string;
  readonly #prefix: string;

  /** `serial` keeps its instance ids apart from those of other accounts and regions. */
  constructor(region: string, serial = 0) {
    this.#prefix = `i-e${serial.toString(16).padStart(4, "0")}`;
    this.#region = region;
  }

  launch(fields: Partial<Instance> = {}): Instance & { providerId: string; name: string } {
    const n = this.instances.size + 1;
    const instance: Instance = {
      ...{
        id: this.#prefix + n.toString(16).padStart(12, "0"),
        ip: `172.${16 + (n >> 16)}.${(n >> 8) & 255}.${n & 255}`,
      },
      ...{ zone: `${this.#region}a`, type: "m5.large", state: "running", hidden: false, check: true, tags: {} },
      ...fields,
    };
    this.instances.set(instance.id, instance);
    return Object.assign(instance, { providerId: `aws:///${instance.zone}/${instance.id}`, name: nameOf(instance) });
  }

  readonly operations = {
    DescribeInstances: (input: sdk.DescribeInstancesRequest) => ({
      Reservations: this.#select(input).map((instance) => ({ Instances: [describe(instance)] })),
    }),

    DescribeInstanceStatus: (input: sdk.DescribeInstanceStatusRequest) => ({
      InstanceStatuses: this.#select(input).map(({ id, state, maintenance: event }) => ({
        InstanceId: id,
        InstanceState: { Name: state },
        Events: event && [{ Code: "system-reboot", Description: event.description, NotBefore: new Date(event.start) }],
      })),
    }),

    DescribeNetworkInterfaces: (input: sdk.DescribeNetworkInterfacesRequest) => ({
      NetworkInterfaces: this.#select(input)
        .filter(({ state }) => state !== "terminated")
        .map(({ id }) => ({ NetworkInterfaceId: interfaceOf(id), Attachment: { InstanceId: id } })),
    }),

    DescribeAvailabilityZones: () => ({
      AvailabilityZones: [..."abc"].map((zone, i) => ({ ZoneName: this.#region + zone, ZoneId: `sim1-az${i + 1}` })),
    }),

    DescribeInstanceTopology: (input: sdk.DescribeInstanceTopologyRequest) => ({
      Instances: this.#select(input).flatMap(({ id, topology }) =>
        topology ? { InstanceId: id, NetworkNodes: topology } : [],
      ),
    }),

    DescribeRouteTables: ({ Filters: [{ Name = "", Values = [] } = {}] = [] }: sdk.DescribeRouteTablesRequest) => {
      const valuesOf = (id: string, tags: Instance["tags"]) => {
        if (Name.startsWith("tag:")) return [tags[Name.slice(4)] ?? ""];
        return (
          { "route-table-id": [id], "vpc-id": [VPC], "tag-key": Object.keys(tags) }[Name] ??
          notModelled(`route tables by ${Name}`)
        );
      };
      const chosen = [...this.tables].filter(([id, { tags }]) =>
        valuesOf(id, tags).some((each) => Values.includes(each)),
      );
      const RouteTables = chosen.map(([RouteTableId, { routes, tags }]) => {
        const own = [...routes].map(([cidr, { id }]) => describeRoute(cidr, id, this.instances.get(id)?.state));
        return { RouteTableId, Tags: tagList(tags), Routes: [LOCAL_ROUTE, ...own] };
      });
      return { RouteTables };
    },

    CreateRoute: (input: sdk.CreateRouteRequest) => {
      if (this.#routesOf(input).has(destinationOf(input)))
        throw awsError("RouteAlreadyExists", "The route already exists");
      return this.#point(input);
    },

    ReplaceRoute: (input: sdk.ReplaceRouteRequest) => {
      this.#requireRoute(input);
      return this.#point(input);
    },

    DeleteRoute: (input: sdk.DeleteRouteRequest) => {
      this.#requireRoute(input);
      return { Return: this.#routesOf(input).delete(destinationOf(input)) };
    },

    ModifyInstanceAttribute: ({ InstanceId = "", SourceDestCheck }: sdk.ModifyInstanceAttributeRequest) => {
      this.#known(InstanceId).check = SourceDestCheck?.Value ?? notModelled("that attribute of an instance");
      return {};
    },
  };

  #known(id: string): Instance {
    const instance = this.instances.get(id);
    if (instance && !instance.hidden) return instance;
    throw awsError("InvalidInstanceID.NotFound", `The instance ID '${id}' does not exist`);
  }

  #select({ InstanceIds = [], Filters = [] }: Pick<sdk.DescribeInstancesRequest, "InstanceIds" | "Filters">) {
    if (Filters.flatMap(({ Values = [] }) => Values).length > 200) throw awsError("FilterLimitExceeded", "Too many");
    const named = InstanceIds.length > 0 ? InstanceIds.map((id) => this.#known(id)) : [...this.instances.values()];
    const tests = Filters.map(({ Name = "", Values }) => {
      const [field, wanted] = [FILTERS[Name] ?? notModelled(`the filter ${Name}`), new Set<unknown>(Values)];
      return (instance: Instance) => wanted.has(field(instance));
    });
    return named.filter((instance) => !instance.hidden && tests.every((test) => test(instance)));
  }

  #routesOf({ RouteTableId = "" }: Destination) {
    const table = this.tables.get(RouteTableId);
    if (!table) throw awsError("InvalidRouteTableID.NotFound", `The routeTable ID '${RouteTableId}' does not exist`);
    return table.routes;
  }

  #requireRoute(input: Destination): void {
    if (!this.#routesOf(input).has(destinationOf(input)))
      throw awsError("InvalidRoute.NotFound", "There is no such route");
  }

  #point(input: Destination & { InstanceId?: string | undefined }) {
    const { id, state } = this.#known(input.InstanceId ?? notModelled("a route that names no instance"));
    if (state !== "running") throw awsError("IncorrectInstanceState", `The instance ${id} is ${state}`);
    this.#routesOf(input).set(destinationOf(input), { id });
    return { Return: true };
  }
}

function describe(instance: Instance): sdk.Instance {
  const { id, ip, ipv6 = [], zone, type, state, check, tags } = instance;
  const Ipv6Addresses = ipv6.map((Ipv6Address) => ({ Ipv6Address }));
  const address = { PrivateIpAddress: ip, PrivateDnsName: nameOf(instance) };
  const attached = { NetworkInterfaceId: interfaceOf(id), Status: "in-use", Attachment: { DeviceIndex: 0 } } as const;
  return {
    ...{ InstanceId: id, InstanceType: type as sdk._InstanceType, State: { Name: state }, VpcId: VPC },
    ...{ SourceDestCheck: check, Placement: { AvailabilityZone: zone }, ...(state !== "terminated" && address) },
    Tags: tagList(tags),
    NetworkInterfaces: state === "terminated" ? [] : [{ ...attached, PrivateIpAddresses: [address], Ipv6Addresses }],
  };
}

function describeRoute(cidr: string, id: string, state = "terminated"): sdk.Route {
  return {
    [cidr.includes(":") ? "DestinationIpv6CidrBlock" : "DestinationCidrBlock"]: cidr,
    NetworkInterfaceId: interfaceOf(id),
    ...(state !== "terminated" && { InstanceId: id }),
    Origin: "CreateRoute",
    State: state === "running" ? "active" : "blackhole",
  };
}
