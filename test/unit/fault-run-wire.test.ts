// On real servers the fault run serves the simulation's EC2 and Auto Scaling over HTTP. The SDK must read them alike.
import * as scalingSdk from "@aws-sdk/client-auto-scaling";
import * as ec2Sdk from "@aws-sdk/client-ec2";
import { expect, test } from "vitest";
import { LOCAL_CREDENTIALS } from "../../infra/local/call.ts";
import { AutoScaling } from "../../infra/testing/simulation/aws/auto-scaling.ts";
import { Ec2, ROUTE_TABLE } from "../../infra/testing/simulation/aws/ec2.ts";
import { serve } from "../faults/wire.ts";

const ec2 = new Ec2("us-east-1");
const models = { ec2, autoscaling: new AutoScaling(ec2) };
const { name, ids } = models.autoscaling.group(2, { drain: 30 });
ec2.instances.get(ids[0]).maintenance = { start: 1e12, description: "reboot" };
ec2.routes.set("10.0.0.0/24", { id: ids[0] });

function send(service, operation, input) {
  const [sdk, Client] = service === "ec2" ? [ec2Sdk, ec2Sdk.EC2Client] : [scalingSdk, scalingSdk.AutoScalingClient];
  async function handle({ body }) {
    const call = { service, operation, input: Object.fromEntries(new URLSearchParams(body)) };
    const reply = await serve(
      call,
      undefined,
      () => models,
      (actual, pass) => pass(actual),
    );
    return { response: { statusCode: reply.status, headers: {}, body: Buffer.from(reply.body) } };
  }
  const client = new Client({ region: "us-east-1", credentials: LOCAL_CREDENTIALS, requestHandler: { handle } });
  return client.send(new sdk[`${operation}Command`](input));
}

test.each([
  ["ec2", "DescribeInstances", { Filters: [{ Name: "instance-id", Values: [ids[1]] }] }],
  ["ec2", "DescribeInstanceStatus", { InstanceIds: [ids[0]] }],
  ["ec2", "DescribeNetworkInterfaces", {}],
  ["ec2", "DescribeAvailabilityZones", {}],
  ["ec2", "DescribeInstanceTopology", { InstanceIds: ids }],
  ["ec2", "DescribeRouteTables", { Filters: [{ Name: "route-table-id", Values: [ROUTE_TABLE] }] }],
  ["ec2", "ModifyInstanceAttribute", { InstanceId: ids[0], SourceDestCheck: { Value: false } }],
  ["autoscaling", "DescribeAutoScalingInstances", { InstanceIds: ids }],
  ["autoscaling", "DescribeAutoScalingGroups", { AutoScalingGroupNames: [name] }],
  ["autoscaling", "DescribeLifecycleHooks", { AutoScalingGroupName: name }],
])("%s %s", async (service, operation, input) => {
  const { $metadata: _, ...output } = await send(service, operation, input);
  expect(output).toEqual(models[service].operations[operation](input));
});

test("an error keeps its code", async () => {
  const call = send("ec2", "DescribeInstances", { InstanceIds: ["i-0"] });
  await expect(call).rejects.toMatchObject({ name: "InvalidInstanceID.NotFound" });
});
