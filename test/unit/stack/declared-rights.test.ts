// The IAM rules that follow from a controller's declaration and settings.
import { Stack } from "aws-cdk-lib";
import { expect, test } from "vitest";
import { allows, needsOf } from "../../../infra/local/iam.ts";
import { declaredRules } from "../../../infra/stack/access.ts";
import { policyOf } from "../../../shared/aws/policy.ts";

function rulesOf(declared, settings = {}) {
  const stack = new Stack(undefined, "Test", { env: { account: "111122223333", region: "eu-west-1" } });
  const config = { name: "outboard", clusters: [{ name: "east", mine: settings }] };
  const rules = declaredRules(stack, { controller: { name: "mine", ...declared }, file: "mine.ts" }, config);
  return JSON.parse(JSON.stringify(rules).replace(/\$\{Token\[[^\]]+\]\}/g, "aws"));
}

test("a Route 53 ARN has no region and no account, and the local stack holds a call to its action and zone", () => {
  const rules = rulesOf({
    iam: ({ arn }) => [{ actions: ["route53:ChangeResourceRecordSets"], resources: [arn("route53", "hostedzone/Z1")] }],
  });
  expect(rules[0].resources).toEqual(["arn:aws:route53:::hostedzone/Z1"]);
  const isAllowed = (operation, zone) =>
    needsOf({
      service: "route53",
      operation,
      input: {},
      method: "POST",
      path: `/2013-04-01/hostedzone/${zone}/rrset`,
    }).every((need) => allows(policyOf(rules).Statement, need));
  const calls = [
    ["ChangeResourceRecordSets", "Z1"],
    ["ChangeResourceRecordSets", "Z2"],
    ["DeleteHostedZone", "Z1"],
  ];
  expect(calls.map((call) => isAllowed(...call))).toEqual([true, false, false]);
});

test("a setting that refers to a secret gives the right to read that secret alone", () => {
  const rules = rulesOf({}, { dns: [{ token: { fromSecretsManager: "dns" } }], key: { fromParameterStore: "/a/key" } });
  const may = (action, resource) =>
    allows(policyOf(rules).Statement, {
      action,
      resource: `arn:aws:${action.split(":")[0]}:eu-west-1:111122223333:${resource}`,
    });
  expect(
    ["dns-AbCdEf", "dns-other-AbCdEf"].map((name) => may("secretsmanager:GetSecretValue", `secret:${name}`)),
  ).toEqual([true, false]);
  expect(["a/key", "a/key2"].map((name) => may("ssm:GetParameter", `parameter/${name}`))).toEqual([true, false]);
});
