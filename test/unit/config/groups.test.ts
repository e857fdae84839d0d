import { expect, test } from "vitest";
import { checkFleetSize } from "../../../cli/doctor/fleet-size.ts";
import { START, stepAt } from "../../../functions/service-sharing/parts.ts";
import { describeDeployment } from "../../../infra/cluster/describe.ts";
import { parseConfig } from "../../../infra/config.ts";
import { LOCAL_CREDENTIALS } from "../../../infra/local/call.ts";
import { planShards, SOCKETS_PER_SHARD, socketsFor } from "../../../infra/stack/shards.ts";
import { namesFor } from "../../../shared/clusters/discovery.ts";
import { planFor, retagged } from "../../../shared/fleet/admission.ts";
import { resolveFleet } from "../../../shared/fleet/members.ts";
import { shardsOf } from "../../../shared/fleet/shards.ts";
import { names } from "../../support/ipam.ts";

const load = (data) => parseConfig(data, "outboard.yaml");
const described = (data) => ({ ...describeDeployment(load(data)), region: "us-east-1" });
const prod = { name: "prod", selector: "env=prod", drain: {} };
const east = { name: "east", labels: { env: "prod" } };
const ROLE = "arn:aws:iam::222222222222:role/outboard";
const member = (fields = {}) => ({ joinedAt: 0, labels: { env: "prod" }, runs: {}, ...fields });

test("a listed cluster gets its groups' controllers, and its own key wins", () => {
  const groups = [{ ...prod, drain: { maxConcurrent: 3 }, balancer: {} }];
  const { clusters } = load({ groups, clusters: [{ ...east, drain: { maxConcurrent: 5 } }, { name: "lab" }] });
  expect(clusters[0]).toMatchObject({ drain: { maxConcurrent: "5" }, balancer: { dryRun: false } });
  expect([clusters[1].drain, clusters[1].balancer]).toEqual([undefined, undefined]);
});

test.each([
  [/groups\[0\]\.selector: /, { groups: [{ ...prod, selector: "env in prod" }] }],
  [/groups\[0\]\.selector: must be a label selector/, { groups: [{ ...prod, selector: "" }] }],
  [/groups\[0\]\.drian: unknown key/, { groups: [{ ...prod, drian: {} }] }],
  [/"prod" is used twice/, { groups: [prod, prod] }],
  [/accounts\[0\]: must be self, or the ARN/, { groups: [{ ...prod, accounts: ["222222222222"] }] }],
  [/labels.tier: must be text/, { clusters: [{ name: "east", labels: { tier: 1 } }] }],
  [
    /different settings for drain/,
    { groups: [prod, { ...prod, name: "b", drain: { dryRun: true } }], clusters: [east] },
  ],
  [/does not have the account of arn/, { groups: [prod], clusters: [{ ...east, roleArn: ROLE }] }],
  [/discovery: looks in the groups' accounts/, { clusters: [east], discovery: { eks: { tag: "a=b" } } }],
  [/tag: must be a tag as KEY=VALUE/, { groups: [prod], discovery: { eks: { tag: "fleet" } } }],
  [/members.selector: selects no/, { groups: [prod], serviceExports: { members: { selector: "env=prdo" } } }],
  [/members.selecter: unknown key/, { groups: [prod], serviceExports: { members: { selecter: "env=prod" } } }],
  [/members\[0\]: no cluster is named "west"; list it/, { groups: [prod], serviceExports: { members: ["west"] } }],
  [/members\[0\]: must be a name/, { groups: [prod], serviceExports: { members: "env=prod" } }],
])("a file is refused with %s", (cause, data) => {
  expect(() => load(data)).toThrow(cause);
});

test.each([
  [/does not have the account of arn/, { roleArn: ROLE }],
  [/does not have eu-west-1 among its regions/, { region: "eu-west-1" }],
  [/it is an EKS cluster, and in the group prod cloudNodes/, { eks: "prod" }],
  [
    /its labels have over 3000 characters/,
    { labels: { env: "prod", ...Object.fromEntries(names("k", 400).map((key) => [key, "v"])) } },
  ],
])("a member is refused with %s, and gets nothing", (cause, fields) => {
  const { refusal, wanted } = planFor(described({ groups: [{ ...prod, cloudNodes: {} }] }), member(fields));
  expect([refusal?.problem, wanted]).toEqual([expect.stringMatching(cause), []]);
});

test("a discovered cluster shares Services only if it is approved, or its own account is trusted", () => {
  const description = described({
    groups: [{ ...prod, accounts: ["self", ROLE] }],
    serviceExports: { members: { selector: "env=prod" } },
    discovery: { eks: { tag: "a=b", trustedAccounts: ["222222222222"] } },
  });
  const withheld = (fields) => {
    const found = member({ labels: {}, eks: "prod", discovered: {}, ...fields });
    return planFor(description, retagged(description, found, { env: "prod" }).member).withheld;
  };
  expect(withheld({})).toEqual(["serviceExports"]);
  expect(withheld({ discovered: { approved: { env: "dev" } } })).toEqual(["serviceExports"]);
  expect([withheld({ discovered: { approved: { env: "prod" } } }), withheld({ roleArn: ROLE })]).toEqual([[], []]);
});

test("EKS names become valid names, and two places give different second choices", () => {
  const [here, there] = ["self us-east-1", "self eu-west-1"].map((place) => namesFor(`Shop_${"x_".repeat(45)}`, place));
  for (const name of [...here, ...there]) expect(load({ clusters: [{ name }] }).clusters).toHaveLength(1);
  expect([here[0] === there[0], here[1] === there[1]]).toEqual([true, false]);
});

const joined = (size, runs) => new Map(names("c", size).map((name, joinedAt) => [name, member({ joinedAt, runs })]));

test("1,000 members are each in one shard within its budget, and a newcomer moves none", () => {
  const file = load({ groups: [{ ...prod, balancer: {} }], clusters: [east] });
  const fleetOf = (size) => resolveFleet(file, joined(size, { drain: "prod", balancer: "prod" }), "us-east-1");
  const [fleet, plan] = [fleetOf(1000), planShards(file)];
  const shards = shardsOf(plan, fleet);
  expect(shards.flat().sort()).toEqual(fleet.clusters.map(({ name }) => name).sort());
  const largest = Math.max(...shards.map(({ length }) => length));
  expect(largest * socketsFor(fleet.clusters[1], fleet)).toBeLessThanOrEqual(SOCKETS_PER_SHARD);
  const after = shardsOf(plan, fleetOf(1001)).map((shard) => shard.filter((name) => name !== "c-1000"));
  expect(after.filter(({ length }) => length > 0)).toEqual(shards);
});

test("a sweep of 1,000 members compares each with each Service once, and lists at most 200 in a step", () => {
  const clusters = names("c", 1000);
  const sources = new Map(names("shop/s", 30).map((id, i) => [id, clusters.slice(30 * i, 30 * i + 20)]));
  sources.set("shop/wide", clusters.slice(0, 101));
  const steps = [];
  for (let at = START; at; at = steps.at(-1).next) steps.push(stepAt(at, clusters, sources, []));
  const pairs = steps.flatMap(({ part, services }) => part.flatMap((name) => services.map((id) => `${name} ${id}`)));
  expect([pairs.length, new Set(pairs).size]).toEqual([30_000, 30_000]);
  expect(steps.flatMap(({ tooWide }) => tooWide)).toEqual(["shop/wide"]);
  for (const { listed, services } of steps) {
    expect(listed.size).toBeLessThanOrEqual(200);
    expect(services.flatMap((id) => sources.get(id)).filter((name) => !listed.has(name))).toEqual([]);
  }
});

test.each([
  [100, "false", []],
  [150, "false", ["parameters"]],
  [150, "true", []],
  [201, "true", ["ec2"]],
])("for %i clusters and a higher throughput of %s, the doctor finds %j", async (size, SettingValue, expected) => {
  const file = described({ groups: [prod], sweepInterval: "1m" });
  const description = { ...file, config: resolveFleet(file.config, joined(size, { drain: "prod" }), file.region) };
  const body = Buffer.from(JSON.stringify({ ServiceSetting: { SettingValue } }));
  const requestHandler = { handle: async () => ({ response: { statusCode: 200, headers: {}, body } }) };
  const checkup = { findings: [], verified: [] };
  const aws = { region: file.region, credentials: LOCAL_CREDENTIALS, requestHandler };
  await checkFleetSize({ aws, description }, checkup);
  expect(checkup.findings.map(({ check }) => check)).toEqual(expected);
});
