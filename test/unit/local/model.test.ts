import { expect, test } from "vitest";
import { matches } from "../../../infra/local/events.ts";
import { allows, needsOf } from "../../../infra/local/iam.ts";
import { Template } from "../../../infra/local/template.ts";

test.each([
  ["AWS::S3::Bucket", { Type: "AWS::S3::Bucket" }],
  [
    "MaximumBatchingWindowInSeconds",
    { Type: "AWS::Lambda::EventSourceMapping", Properties: { MaximumBatchingWindowInSeconds: 1 } },
  ],
])("a template that uses %s is refused", (feature, resource) => {
  expect(() => new Template({ Resources: { X: resource } }, "us-east-1", "")).toThrow(`does not model ${feature}`);
});

test("a pattern or a condition that is not modelled is refused", () => {
  expect(() => matches({ source: [{ wildcard: "aws.*" }] }, { source: "aws.ec2" })).toThrow("does not model");
  const statement = { Effect: "Allow", Action: "a:B", Resource: "*", Condition: { Bool: { key: "true" } } };
  expect(() => allows([statement], { action: "a:B", resource: "r", context: { key: ["true"] } })).toThrow(
    "does not model",
  );
});

test("a transaction needs the action, table and partition of each of its writes", () => {
  const Condition = { "ForAllValues:StringLike": { "dynamodb:LeadingKeys": ["ipam#*"] } };
  const policy = [{ Effect: "Allow", Action: ["dynamodb:PutItem"], Resource: "dynamodb:table/ours", Condition }];
  const isAllowed = (kind, TableName, pk) => {
    const TransactItems = [
      { Put: { TableName: "ours", Item: { pk: { S: "ipam#a" } } } },
      { [kind]: { TableName, Key: { pk: { S: pk } } } },
    ];
    const needs = needsOf(
      { service: "dynamodb", operation: "TransactWriteItems", input: { TransactItems } },
      (...parts) => parts.join(":"),
    );
    return needs.every((need) => allows(policy, need));
  };
  const cases = [
    ["Put", "ours", "ipam#b"],
    ["Delete", "ours", "ipam#b"],
    ["Put", "theirs", "ipam#b"],
    ["Put", "ours", "control"],
  ];
  expect(cases.map((each) => isAllowed(...each))).toEqual([true, false, false, false]);
});
