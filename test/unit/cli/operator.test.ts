// What an operator is told before any deployment answers.

import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { operatorRules } from "../../../cli/operator-policy.ts";
import { describeDeployment } from "../../../infra/cluster/describe.ts";
import { loadConfig } from "../../../infra/config.ts";
import { packagePath } from "../../../infra/root.ts";
import { runCli } from "../../../infra/testing/deployed.ts";
import { policyOf } from "../../../shared/aws/policy.ts";
import { fleetOf } from "../../support/fleet.ts";
import { isAllowed } from "../../support/iam.ts";

const cwd = mkdtempSync(join(tmpdir(), "outboard-cli-"));
afterAll(() => rmSync(cwd, { recursive: true }));
const FLEET = packagePath("docs/examples/fleet.outboard.yaml");
const NO_PROFILE = {
  AWS_CONFIG_FILE: join(cwd, "none"),
  AWS_SHARED_CREDENTIALS_FILE: join(cwd, "none"),
  AWS_PROFILE: undefined,
};
const STATUS = ["status", "--deployment", "prod"];

test.concurrent.for([
  [
    STATUS,
    { AWS_ACCESS_KEY_ID: undefined },
    1,
    /tried: the deployment prod in an unknown account, region us-east-1\n.*fix: sign in/,
  ],
  [STATUS, { AWS_REGION: undefined, AWS_DEFAULT_REGION: undefined }, 1, /no region\n.*fix: set AWS_REGION/],
  [STATUS, {}, 1, /ECONNREFUSED[\s\S]+fix: .*your way to AWS/],
  [["status"], {}, 2, /no such file.*--deployment NAME/],
  [[...STATUS, "--config", FLEET], {}, 2, /is for the deployment outboard, not prod/],
  [["manifests", "--config", FLEET], {}, 2, /name one with --cluster: east, west, apps/],
])("%s with %j", async ([args, env, code, message], { expect }) => {
  expect(await runCli(args, { cwd, env: { ...NO_PROFILE, ...env } })).toEqual({
    code,
    stdout: "",
    stderr: expect.stringMatching(message),
  });
});

test("the policies reach neither another deployment whose name begins alike, nor the key except through a service", async () => {
  const home = { partition: "aws", account: "111111111111", region: "us-east-1" };
  const arn = (service, resource) => `arn:aws:${service}:us-east-1:111111111111:${resource}`;
  const keyArn = arn("kms", "key/1");
  const { readOnly, full } = operatorRules({ ...describeDeployment(fleetOf(2)), keyArn }, home);
  const keyPolicy = [
    { Effect: "Allow", Principal: { AWS: "arn:aws:iam::111111111111:root" }, Action: "kms:*", Resource: "*" },
  ];
  const may = (action, resource, context = {}) => {
    const request = {
      principal: "arn:aws:iam::111111111111:role/a",
      action,
      resource,
      context,
      resourceStatements: resource === keyArn ? keyPolicy : undefined,
    };
    return Promise.all(
      [readOnly, full].map((rules) => isAllowed({ ...request, statements: policyOf(rules).Statement })),
    );
  };
  const via = (service) => ({ "kms:ViaService": `${service}.us-east-1.amazonaws.com` });
  expect(await may("lambda:InvokeFunction", arn("lambda", "function:outboard-routes"))).toEqual([false, true]);
  expect(await may("lambda:InvokeFunction", arn("lambda", "function:outboard-prod-routes"))).toEqual([false, false]);
  expect(
    await may("logs:FilterLogEvents", arn("logs", "log-group:a"), {
      "aws:ResourceTag/outboard.dev/deployment": "prod",
    }),
  ).toEqual([false, false]);
  expect(await may("kms:Decrypt", keyArn, via("dynamodb"))).toEqual([true, true]);
  expect(await may("kms:Encrypt", keyArn, via("ssm"))).toEqual([false, true]);
  expect(await may("kms:Decrypt", keyArn)).toEqual([false, false]);
});

test("a token's text in a file is refused, and so is an account that has lost its leading zero", () => {
  const load = (cluster) => {
    writeFileSync(join(cwd, "a.yaml"), `clusters: [{ name: a, ${cluster} }]`);
    return loadConfig(join(cwd, "a.yaml"));
  };
  expect(() => load(`eks: "\${Token[TOKEN.12]}"`)).toThrow("means nothing in a file");
  expect(() => load("eks: a, eksAccount: 011111111111")).toThrow("in quotes");
  expect(load("eks: a, eksAccount: 111111111111").clusters[0].eksAccount).toBe("111111111111");
});

test("the construct says so if Node is too old for it", () => {
  const older = ["--import", "data:text/javascript,delete Map.groupBy"];
  const { stderr } = spawnSync(process.execPath, [...older, packagePath("infra/toolchain/require-node.ts")], {
    encoding: "utf8",
  });
  expect(stderr).toContain("needs Node 24 or later");
});
