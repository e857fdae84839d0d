import { App, Stack } from "aws-cdk-lib";
import { expect, test } from "vitest";
import routes, { nodeWatch } from "../../../functions/routes/controller.ts";
import { decide } from "../../../functions/routes/decide.ts";
import { judge, reasonToKeep } from "../../../functions/routes/ranges.ts";
import { take } from "../../../functions/routes/rate-limit.ts";
import { parseTable } from "../../../functions/routes/tables.ts";
import { parseConfig } from "../../../infra/config.ts";
import { declaredRules } from "../../../infra/stack/access.ts";

const instance = (Name) => ({
  InstanceId: "i-new",
  State: { Name },
  NetworkInterfaces: [{ NetworkInterfaceId: "eni-new", Attachment: { DeviceIndex: 0 } }],
});
const active = (...targets) => ({ targets, blackhole: false });
const blackhole = (...targets) => ({ targets, blackhole: true });
const own = { uid: "new", targets: ["i-new", "eni-new"], state: "created" };
const former = { uid: "old", targets: ["i-old", "eni-old"], state: "created" };

test.each([
  ["running", undefined, undefined, "create"],
  ["running", active("i-new", "eni-new"), own, "keep"],
  ["running", active("i-new"), { ...own, state: "pending" }, "adopt"],
  ["running", active("eni-new"), undefined, "adopt"],
  ["running", active("i-new"), former, "adopt"],
  ["running", active("i-old", "eni-old"), former, "replace"],
  ["running", blackhole("eni-old"), former, "replace"],
  ["running", blackhole(), former, "replace"],
  ["running", blackhole("eni-new"), own, "replace"],
  ["running", active("i-old"), undefined, "foreign"],
  ["running", active("nat-1"), own, "foreign"],
  ["running", blackhole("eni-other"), own, "foreign"],
  ["running", blackhole(), undefined, "foreign"],
  ["stopped", blackhole("eni-new"), own, "remove"],
  ["stopped", blackhole("eni-new"), undefined, "wait"],
  ["stopped", active("i-old"), former, "wait"],
  ["pending", undefined, undefined, "wait"],
])("a %s instance with the route %j and the record %j: %s", (state, route, record, step) =>
  expect(decide("new", instance(state), route, record)).toBe(step),
);

test("a table is read by canonical destination, without prefix lists and propagated routes", () => {
  const Routes = [
    {
      DestinationIpv6CidrBlock: "FD00:0010:0:1::/64",
      InstanceId: "i-1",
      InstanceOwnerId: "1",
      NetworkInterfaceId: "eni-1",
    },
    { DestinationCidrBlock: "10.0.0.0/24", TransitGatewayId: "tgw-1", State: "blackhole" },
    { DestinationCidrBlock: "10.0.0.0/24", GatewayId: "vgw-1", Origin: "EnableVgwRoutePropagation" },
    { DestinationPrefixListId: "pl-1", GatewayId: "vpce-1" },
  ];
  expect(Object.fromEntries(parseTable({ Routes }).routes)).toEqual({
    "fd00:10:0:1::/64": active("i-1", "eni-1"),
    "10.0.0.0/24": blackhole("tgw-1"),
  });
});

test("however many ask, turns never empty a bucket of 50 that refills at 5 a second", () => {
  const turns = [];
  let fullAt = 0;
  for (let now = 0; now < 60_000; now += 10) {
    const turn = take(fullAt, now);
    if (turn) turns.push(now);
    fullAt = turn?.fullAt ?? fullAt;
  }
  expect(turns.filter((at, i) => i + 1 > 50 + (at / 1000) * 5)).toEqual([]);
  expect(turns.slice(0, 40)).toEqual(Array.from({ length: 40 }, (_, i) => i * 10));
  expect(turns.filter((at) => at < 60_000).length).toBeGreaterThan(270);
});

test("the watch wakes for a CIDR, an instance, a kubelet's return and a lost route, and not for our own success", () => {
  const view = (spec, conditions = {}) => {
    const status = { conditions: Object.entries(conditions).map(([type, status]) => ({ type, status })) };
    return nodeWatch.view({ metadata: { name: "n" }, spec, status });
  };
  const wakes = (before, after) => nodeWatch.keys({ name: "n", before, after }).length > 0;
  const spec = { podCIDRs: ["10.0.0.0/24"], providerID: "aws:///z/i-0123456789" };
  const routed = view(spec, { NetworkUnavailable: "False" });
  expect([view({ providerID: spec.providerID }), view({ ...spec, providerID: "gce://x" })]).toEqual([
    undefined,
    undefined,
  ]);
  expect(wakes(view(spec), routed)).toBe(false);
  expect(wakes(undefined, routed)).toBe(true);
  expect(wakes(routed, undefined)).toBe(true);
  expect(wakes(view({ podCIDRs: spec.podCIDRs }), view(spec))).toBe(true);
  expect(wakes(view(spec, { NetworkUnavailable: "False", Ready: "Unknown" }), routed)).toBe(true);
  expect(wakes(routed, view(spec, { NetworkUnavailable: "True" }))).toBe(true);
});

test("the role may change only the configured tables, and those that are found by tag only in a session", () => {
  const tables = (...clusters) =>
    declaredRules(
      new Stack(new App()),
      { controller: routes },
      parseConfig({ clusters: clusters.map((each, i) => ({ name: `c${i}`, ...each })) }, "outboard.yaml"),
    )
      .filter(({ actions }) => actions.includes("ec2:DeleteRoute"))
      .map(({ resources, inSession = false }) => [resources, inSession]);
  const listed = { routes: { routeTableIds: "rtb-11111111" } };
  const remote = { routes: {}, roleArn: "arn:aws:iam::222222222222:role/outboard" };
  const named = [["arn:*:ec2:*:*:route-table/rtb-11111111"], false];
  expect(tables(listed, remote)).toEqual([named]);
  expect(tables(listed, { routes: null })).toEqual([named, [["arn:*:ec2:*:*:route-table/*"], true]]);
  expect(() => tables({ routes: { routeTableIds: ["rtb-*"] } })).toThrow("the id of a route table");
});

const VPC = ["172.31.0.0/16"];

test.each([
  ["10.244.3.0/24", ["10.244.0.0/16"], undefined],
  ["10.245.3.0/24", ["10.244.0.0/16"], /outside the cluster's pod ranges/],
  ["10.244.0.0/15", ["10.244.0.0/16"], /outside/],
  ["10.244.3.0/24", [], /outside .* \(none\)/],
  ["0.0.0.0/0", ["0.0.0.0/0"], /default route/],
  ["128.0.0.0/1", ["0.0.0.0/0"], /default route/],
  ["::/0", undefined, /default route/],
  ["172.31.16.0/20", ["172.16.0.0/12"], /VPC's own range/],
  ["172.31.1.0/24", undefined, /VPC's own range/],
  ["10.0.0.0/19", undefined, /larger than a \/20/],
  ["10.0.0.0/20", undefined, undefined],
  ["fd00::/48", undefined, /larger than a \/56/],
  ["fd00::/64", undefined, undefined],
])("%s under the ranges %j: %s", (cidr, ranges, refusal) => {
  const why = judge(
    cidr,
    ranges?.map((range) => ({ range })),
    VPC,
  ).objection?.why;
  expect(why).toEqual(refusal && expect.stringMatching(refusal));
});

test("a recorded route outside today's ranges goes only if it was made in a pool, or in a range and leads nowhere", () => {
  const stays = (record, route) => Boolean(reasonToKeep({ cidr: "10.1.0.0/24", ...record }, route, [], VPC));
  const range = "10.1.0.0/16";
  expect([stays({}, active()), stays({}, blackhole()), stays({ range }, active())]).toEqual([true, true, true]);
  expect([stays({ range }, blackhole()), stays({ range, pool: "gone" }, active())]).toEqual([false, false]);
});
