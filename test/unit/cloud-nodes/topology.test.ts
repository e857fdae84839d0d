import { expect, test } from "vitest";
import { needsTopology, Topology } from "../../../functions/cloud-nodes/topology.ts";
import { Ec2, Ec2Error } from "../../../shared/ec2/client.ts";

const instance = (InstanceId, InstanceType, Name = "running") => ({ InstanceId, InstanceType, State: { Name } });
const failure = (name) => new Ec2Error("DescribeInstanceTopology", Object.assign(new Error("no"), { name }));
const [gpu, plain] = [instance("i-1", "p5en.48xlarge"), instance("i-2", "m5.large")];

function answering(answer) {
  const asked = [];
  const call = async (_, input) => {
    asked.push(input.InstanceIds);
    if (answer instanceof Error) throw answer;
    return answer;
  };
  const list = async (action, input, itemsOf) => itemsOf(await call(action, input));
  return { asked, topology: new Topology(Object.assign(new Ec2("us-east-1"), { call, list })) };
}

test("the types that need a topology", () => {
  const types = ["p5en.48xlarge", "p6-b200.48xlarge", "trn1n.32xlarge", "hpc7g.4xlarge", "inf2.48xlarge", "m5.large"];
  expect(types.filter((InstanceType) => needsTopology({ InstanceType }))).toEqual(types.slice(0, 4));
});

test("an empty answer skips an ordinary type, but only the instance of a type that needs one", async () => {
  const { asked, topology } = answering({ Instances: [] });
  await topology.layers([gpu, plain, instance("i-3", "g6.xlarge", "pending")]);
  await topology.layers([
    gpu,
    instance("i-4", plain.InstanceType),
    instance("i-5", gpu.InstanceType),
    instance("i-3", "g6.xlarge"),
  ]);
  expect(asked[1]).toEqual(["i-5", "i-3"]);
});

test.each(["UnsupportedOperation", "UnauthorizedOperation"])("%s skips the region and blocks nothing", async (code) => {
  const { asked, topology } = answering(failure(code));
  expect((await topology.layers([gpu]))(gpu)).toEqual({});
  await topology.layers([plain]);
  expect(asked).toHaveLength(1);
});

test("any other error blocks only the types that need a topology", async () => {
  const labelsOf = await answering(failure("InternalError")).topology.layers([gpu, plain]);
  expect(labelsOf(plain)).toEqual({});
  expect(() => labelsOf(gpu)).toThrow(/InternalError/);
});

test("zones are read once, and an unknown one is an error", async () => {
  const { asked, topology } = answering({ AvailabilityZones: [{ ZoneName: "us-east-1a", ZoneId: "use1-az6" }] });
  expect([await topology.zoneId("us-east-1a"), await topology.zoneId("us-east-1a")]).toEqual(["use1-az6", "use1-az6"]);
  expect(asked).toHaveLength(1);
  await expect(topology.zoneId("us-east-1z")).rejects.toThrow("EC2 in us-east-1 lists no zone us-east-1z");
});
