import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { Ec2, Ec2Throttled } from "../../../shared/ec2/client.ts";
import { instancesById, instancesWith } from "../../../shared/ec2/instances.ts";
import { ec2Error, listed, startEc2, throttled } from "../../support/ec2.ts";

let moto;
let launched;
let ec2;

beforeAll(async () => {
  moto = await startEc2();
  for (const service of ["EC2", "STS"]) vi.stubEnv(`AWS_ENDPOINT_URL_${service}`, moto.url);
  launched = await moto.launch({ count: 3 });
});
afterAll(() => moto.close().finally(() => vi.unstubAllEnvs()));
beforeEach(() => {
  ec2 = new Ec2("us-east-1");
  moto.calls.length = 0;
});

const ids = () => launched.map(({ id }) => id);
const named = (...names) => instancesWith(ec2, "private-dns-name", names);

/** Those of the ids that EC2 knows. */
async function known(some, where = ec2) {
  const instances = await instancesById(
    where,
    some.map((id) => ({ id })),
  );
  return [...new Set(some)].filter((id) => instances.get(id));
}

test("known ids take one call, and no ids take none", async () => {
  expect(await known([])).toEqual([]);
  expect(await known([...ids(), ...ids()])).toEqual(ids());
  expect(moto.calls).toHaveLength(1);
});

test("unknown ids cost one more call a batch, which stays within EC2's 200 filter values", async () => {
  const unknown = Array.from({ length: 300 }, (_, i) => `i-${String(i).padStart(17, "f")}`);
  expect(await known([...unknown, ...ids()])).toEqual(ids());
  expect(moto.calls).toHaveLength(4);
  for (const { params } of moto.calls) expect(listed(params, "Filter.1.Value").length).toBeLessThanOrEqual(200);
});

test("names are looked up together, and a wildcard matches nothing", async () => {
  const [first, second] = launched;
  const found = await named(first.name, second.name, "ip-*");
  expect(found.map(({ PrivateDnsName }) => PrivateDnsName).sort()).toEqual([first.name, second.name].sort());
  expect(moto.calls).toHaveLength(1);
});

test("an empty page with a token is not the end", async () => {
  const body = "<R><reservationSet/><nextToken>more</nextToken></R>";
  const firstPage = ({ params }) => (params.has("NextToken") ? params.delete("NextToken") : { status: 200, body });
  onTestFinished(moto.inject(firstPage));
  expect(await named(launched[0].name)).toHaveLength(1);
});

test.each([
  ["a denial", ec2Error("UnauthorizedOperation", 403), /DescribeInstances failed: UnauthorizedOperation/],
  ["a server error", ec2Error("InternalError", 500), /InternalError/],
  ["an empty 200", { status: 200, body: "" }, /holds no list/],
  ["a proxy's page", { status: 200, body: "<html><body>Sign in</body></html>" }, /holds no list/],
])("%s is an error, never an empty answer", async (_, answer, message) => {
  onTestFinished(moto.inject(() => answer));
  await expect(known(ids())).rejects.toThrow(message);
});

test("a throttled action is left alone for a while, and then works again", async () => {
  vi.useFakeTimers({ toFake: ["Date"] });
  onTestFinished(() => void vi.useRealTimers());
  const end = moto.inject(throttled);
  await expect(known(ids())).rejects.toThrow(Ec2Throttled);
  end();
  const before = moto.calls.length;
  await expect(known(ids())).rejects.toThrow(Ec2Throttled);
  expect(moto.calls).toHaveLength(before);
  vi.advanceTimersByTime(1000);
  expect(await known(ids())).toHaveLength(3);
});

test("a role and a region lead to their own instances, and the role is assumed once", async () => {
  const place = { region: "eu-west-1", roleArn: "arn:aws:iam::222222222222:role/outboard" };
  const [{ id }] = await (await moto.elsewhere(place)).launch();
  const there = new Ec2(place.region, place.roleArn);
  expect(await known([id, ...ids()], there)).toEqual([id]);
  expect(await known([id], new Ec2(place.region))).toEqual([]);
  expect(moto.count("AssumeRole")).toBe(1);
});

test("a zone that is out fails only its own instances", async () => {
  const [lost, ...others] = ids();
  onTestFinished(
    moto.inject(({ params }) => (listed(params, "InstanceId").includes(lost) ? ec2Error("Unavailable") : undefined)),
  );
  const instances = await instancesById(ec2, [{ id: lost, zone: "c" }, ...others.map((id) => ({ id, zone: "a" }))]);
  expect(() => instances.get(lost)).toThrow("Unavailable");
  expect(others.map((id) => instances.get(id).InstanceId)).toEqual(others);
});
