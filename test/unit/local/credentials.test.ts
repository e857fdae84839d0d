// What the stores of credentials are asked, and with which key.
import { expect, onTestFinished, test, vi } from "vitest";
import { json, LOCAL_CREDENTIALS } from "../../../infra/local/call.ts";
import { Gateway } from "../../../infra/local/gateway.ts";
import { parametersService } from "../../../infra/local/parameters.ts";
import { secretsService } from "../../../infra/local/secrets.ts";
import { Connection } from "../../../shared/fleet/connection.ts";
import { Credentials, isExpiring } from "../../../shared/fleet/credentials.ts";

const CONNECTED = { state: "connected", uid: "u", endpoint: { server: "https://127.0.0.1:1" }, identities: ["a"] };

async function stores(keyArn = undefined) {
  const calls = [];
  const services = {
    ssm: parametersService(new Map()),
    secretsmanager: secretsService(new Map()),
    dynamodb: () => json({}),
  };
  const gateway = new Gateway((call) => {
    calls.push(call);
    const reply = services[call.service](call);
    // The SDK repeats a refused call if the server's clock differs from its own, which a test moves.
    return { ...reply, headers: { ...reply.headers, date: new Date().toUTCString() } };
  });
  await gateway.start();
  onTestFinished(() => gateway.stop());
  const aws = { region: "us-east-1", endpoint: gateway.endpoint("a"), credentials: LOCAL_CREDENTIALS };
  return { calls, credentials: new Credentials("outboard", aws, true, keyArn) };
}

test("a cluster that is not connected costs a worker seven reads of its secret an hour, and its joining is seen at once", async () => {
  const { calls, credentials } = await stores();
  vi.useFakeTimers({ toFake: ["Date"] });
  onTestFinished(() => void vi.useRealTimers());
  const connection = new Connection({ name: "east" }, "owner", "a", credentials, {
    credentialRevision: async () => undefined,
  });
  for (let seconds = 0; seconds < 3600; seconds += 30) {
    await expect(connection.verify()).rejects.toThrow("disconnected");
    expect(await connection.hasJoined()).toBe(false);
    vi.advanceTimersByTime(30_000);
  }
  expect(calls.filter(({ service }) => service === "secretsmanager")).toHaveLength(7);
  vi.setSystemTime(Date.now() - 30_000);
  await credentials.write("east", CONNECTED, { a: {} });
  expect(await connection.hasJoined()).toBe(true);
});

test("every parameter is written under the deployment's key", async () => {
  const { calls, credentials } = await stores("arn:key");
  await credentials.write("east", CONNECTED, { a: { authorization: "Bearer t" } });
  expect(calls.filter(({ operation }) => operation === "PutParameter").map(({ input }) => input.KeyId)).toEqual([
    "arn:key",
    "arn:key",
  ]);
});

test.each([
  [3650, 31, false],
  [3650, 29, true],
  [3, 1.1, false],
  [3, 0.9, true],
  [undefined, 29, true],
])("tokens of %s days with %s left are near their end: %s", (lifetime, left, expected) => {
  const inDays = (days) => new Date(Date.now() + days * 86_400_000).toISOString();
  expect(isExpiring({ ...CONNECTED, issuedAt: lifetime && inDays(left - lifetime), expiresAt: inDays(left) })).toBe(
    expected,
  );
});
