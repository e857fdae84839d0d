// What keeps `outboard local` away from real accounts, other machines and other operators.
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Pool } from "undici";
import { expect, onTestFinished, test, vi } from "vitest";
import { startDynamoDb } from "../../../infra/local/dynamodb.ts";
import { allows, needsOf } from "../../../infra/local/iam.ts";
import { Outside } from "../../../infra/local/outside.ts";
import { localOwner } from "../../../infra/local/owner.ts";

const CALL = { service: "autoscaling", operation: "DeletePolicy", region: "us-east-1", method: "POST", path: "/" };

test.each([
  [{}, undefined],
  [{}, "https://autoscaling.cn-north-1.amazonaws.com.cn"],
  [{ ec2Url: "http://127.0.0.1:1" }, "https://autoscaling.eu-west-1.amazonaws.com"],
  [{ ec2Url: "https://ec2.eu-west-1.api.aws" }, undefined],
])("with %j and without --aws, a call for %s is refused", async (options, origin) => {
  // Should the guard fail, nothing is sent all the same.
  const sent = vi.spyOn(Pool.prototype, "request").mockRejectedValue(new Error("it would have been sent"));
  onTestFinished(() => sent.mockRestore());
  const reply = await new Outside(options).send({ ...CALL, origin, headers: {}, body: "" }, true);
  expect(reply).toMatchObject({ status: 403, body: expect.stringContaining("--aws") });
  expect(sent).not.toHaveBeenCalled();
});

const arn = (service, resource) => `arn:aws:${service}:us-east-1:000000000000:${resource}`;

test.each([
  ["dynamodb", "BatchWriteItem", { RequestItems: { own: [{ PutRequest: { Item: {} } }] } }, "table/own"],
  ["events", "DisableRule", { Name: "own" }, "rule/own"],
  ["events", "PutTargets", { Rule: "own", EventBusName: "orders" }, "rule/orders/own"],
  ["ssm", "GetParameter", { Name: "own" }, "parameter/own"],
])("%s %s with %j needs a right to %s", (service, operation, input, resource) => {
  const needs = needsOf({ service, operation, input, method: "POST" }, arn);
  const mayWith = (granted) =>
    needs.map((need) => allows([{ Effect: "Allow", Action: `${service}:*`, Resource: arn(service, granted) }], need));
  expect([mayWith(resource), mayWith(`${resource}-not`)]).toEqual([[true], [false]]);
});

test("two machines of one host name write different markers, and each keeps its own", () => {
  const machines = [1, 2].map(() => mkdtempSync(join(tmpdir(), "outboard-machine-")));
  onTestFinished(() => {
    vi.unstubAllEnvs();
    for (const dir of machines) rmSync(dir, { recursive: true });
  });
  const [first, second, again] = [...machines, machines[0]].map((dir) => {
    vi.stubEnv("OUTBOARD_CACHE_DIR", dir);
    return localOwner("outboard");
  });
  expect([first === second, first === again]).toEqual([false, true]);
});

test("DynamoDB Local listens on loopback only", async () => {
  const { url, stop } = await startDynamoDb();
  onTestFinished(stop);
  // A listener on every interface would hold the port on this address too.
  const beside = createServer().listen(Number(new URL(url).port), "127.0.0.2");
  const failure = await once(beside, "listening").then(
    () => void beside.close(),
    ({ code }) => code,
  );
  expect(failure).not.toBe("EADDRINUSE");
});
