import { expect, test } from "vitest";
import { hasClusterTag } from "../../../shared/ec2/access.ts";
import { mayConcern } from "../../../shared/ec2/events.ts";
import { locate, parseProviderId } from "../../../shared/ec2/provider-id.ts";

const id = "i-0123456789abcdef0";

test.each([
  [`aws:///us-east-1a/${id}`, { by: "id", id, zone: "us-east-1a" }],
  [`aws:////${id}`, { by: "id", id }],
  [`aws:///${id}`, { by: "id", id }],
  [id, { by: "id", id }],
  [`aws://${id}`, { by: "nothing", why: "invalid provider id" }],
  ["aws:///us-east-1a/i-*", { by: "nothing", why: "invalid provider id" }],
  ["aws:///us-east-1a/", { by: "nothing", why: "invalid provider id" }],
  ["aws:///us-east-1a/abc/fargate-ip-10-0-0-1.ec2.internal", { by: "nothing", why: "fargate" }],
  [`gce://project/zone/${id}`, { by: "nothing", why: "another provider" }],
  ["eks-hybrid:///us-east-1/east/mi-0123", { by: "nothing", why: "another provider" }],
])("the provider id %s", (providerId, locator) => {
  expect(parseProviderId(providerId)).toEqual(locator);
});

test.each([
  [`${id}.eu-west-1.compute.internal`, { by: "id", id }],
  [id, { by: "id", id }],
  ["i-like-nodes", { by: "name", name: "i-like-nodes" }],
  ["ip-10-0-0-1.ec2.internal", { by: "name", name: "ip-10-0-0-1.ec2.internal" }],
  ["fargate-ip-10-0-0-1.ec2.internal", { by: "nothing", why: "fargate" }],
])("a Node named %s without a provider id", (name, locator) => {
  expect(locate({ metadata: { name } })).toEqual(locator);
});

test("either form of the cluster tag counts, and only for that cluster", () => {
  const tagged = (Key, Value) => hasClusterTag({ Tags: [{ Key, Value }] }, "east");
  expect([tagged("kubernetes.io/cluster/east", ""), tagged("KubernetesCluster", "east")]).toEqual([true, true]);
  expect([tagged("kubernetes.io/cluster/east2", "owned"), tagged("KubernetesCluster", "west")]).toEqual([false, false]);
});

test("an event is ruled out only by a region or account that the configuration names", () => {
  const event = { region: "eu-west-1", account: "222222222222" };
  expect(mayConcern({}, event)).toBe(true);
  expect(mayConcern({ region: "eu-west-1", roleArn: "arn:aws:iam::222222222222:role/x" }, event)).toBe(true);
  expect(mayConcern({ region: "us-east-1" }, event)).toBe(false);
  expect(mayConcern({ roleArn: "arn:aws:iam::333333333333:role/x" }, event)).toBe(false);
});
