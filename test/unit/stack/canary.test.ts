// A canary has its own function and queue, and the stable version's role.
import { Stack } from "aws-cdk-lib";
import { Vpc } from "aws-cdk-lib/aws-ec2";
import { Key } from "aws-cdk-lib/aws-kms";
import { expect, test } from "vitest";
import { defineConfig, Outboard } from "../../../infra/index.ts";
import { packagePath } from "../../../infra/root.ts";
import { simulate } from "../../support/iam.ts";
import { deployedAs, synth } from "../../support/synth.ts";

const HOME = { account: "111111111111", region: "eu-west-1" };
const fixture = (file) => packagePath(`test/fixtures/controllers/${file}`);

test("it shares the role and the grants, gives up messages to the stable queue, and is out of other controllers' reach", async () => {
  const config = defineConfig({
    controllers: [
      fixture("careless.js"),
      { use: fixture("widgets.ts"), canary: { use: fixture("widgets-next.ts"), selector: "env=dev" } },
    ],
    clusters: [
      { name: "dev", labels: { env: "dev" }, widgets: { url: "https://example.com" }, careless: { password: "p" } },
    ],
  });
  const { templates } = synth((app) => {
    const scope = new Stack(app, "Platform");
    const outboard = new Outboard(scope, "Outboard", {
      config,
      vpc: new Vpc(scope, "Vpc"),
      encryptionKey: new Key(scope, "Key"),
    });
    outboard.controller("widgets").addEnvironment("GIVEN", "to both");
  });
  const stack = deployedAs(templates.Platform, HOME);
  const functionOf = (name) => stack.all("Lambda::Function").find((each) => each.FunctionName === `outboard-${name}`);
  const queueOf = (name) => stack.all("SQS::Queue").find((each) => each.QueueName === `outboard-${name}`);
  const [stable, canary] = [functionOf("widgets"), functionOf("widgets-canary")];
  expect(canary).toMatchObject({
    Role: stable.Role,
    VpcConfig: stable.VpcConfig,
    Environment: { Variables: { GIVEN: "to both", OUTBOARD_IDENTITY: "widgets" } },
  });
  expect(queueOf("widgets-canary").RedrivePolicy).toEqual({
    deadLetterTargetArn: queueOf("widgets").arn,
    maxReceiveCount: 2,
  });
  expect(stack.all("CloudWatch::Alarm").map(({ AlarmName }) => AlarmName)).toContain("outboard-CanaryFailed");

  const may = (name, action, resource) => {
    const { arn: principal, statements } = stack.role(functionOf(name).Role);
    return simulate({ principal, statements, action, resource, context: {} });
  };
  expect(await may("widgets", "sqs:SendMessage", queueOf("widgets-canary").arn)).toBe("Allowed");
  expect(await may("careless", "sqs:SendMessage", queueOf("widgets-canary").arn)).toBe("ExplicitlyDenied");
  expect(await may("careless", "lambda:InvokeFunction", canary.arn)).toBe("ExplicitlyDenied");
});
