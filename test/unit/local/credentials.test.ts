// What the store of credentials is asked, and with which key.

import { expect, onTestFinished, test } from "vitest";
import { json, LOCAL_CREDENTIALS } from "../../../infra/local/call.ts";
import { Gateway } from "../../../infra/local/gateway.ts";
import { parametersService } from "../../../infra/local/parameters.ts";
import { Connection } from "../../../shared/fleet/connection.ts";
import { Credentials, isExpiring } from "../../../shared/fleet/credentials.ts";
import { REVISIONS_KEY } from "../../../shared/fleet/legacy.ts";
import { pinKey } from "../../../shared/fleet/pin.ts";

const CONNECTED = { state: "connected", uid: "u", endpoint: { server: "https://127.0.0.1:1" }, identities: ["a"] };

/** `items` are what the table holds, by partition. */
async function stores({ keyArn = undefined, items = {} } = {}) {
  const calls = [];
  const services = {
    ssm: parametersService(new Map()),
    dynamodb: ({ operation, input }) => {
      const item = operation === "GetItem" && items[input.Key.pk.S];
      return json(item ? { Item: { ...input.Key, format: { N: "1" }, ...item } } : {});
    },
  };
  const gateway = new Gateway((call) => {
    calls.push(call);
    return services[call.service](call);
  });
  await gateway.start();
  onTestFinished(() => gateway.stop());
  const aws = { region: "us-east-1", endpoint: gateway.endpoint("a"), credentials: LOCAL_CREDENTIALS };
  return { calls, credentials: new Credentials("outboard", aws, keyArn) };
}

test("a cluster's joining is seen at once", async () => {
  const { credentials } = await stores();
  const connection = new Connection({ name: "east" }, "owner", "a", credentials, {
    credentialRevision: async () => undefined,
  });
  await expect(connection.verify()).rejects.toThrow("disconnected");
  expect(await connection.hasJoined()).toBe(false);
  await credentials.write("east", CONNECTED, { a: {} });
  expect(await connection.hasJoined()).toBe(true);
});

test.each([
  ["was never connected", "disconnected", undefined, {}],
  ["was disconnected", "disconnected", { connected: { BOOL: false } }, {}],
  ["has lost its parameter", "refused", { connected: { BOOL: true } }, { east: { S: "1" } }],
  ["0.1 connected", "refused", {}, { west: { S: "1" } }],
  ["0.2 disconnected", "disconnected", {}, { east: { S: "1" } }],
])("a cluster without a credential that %s is %s", async (_, state, pin, revisions) => {
  const items = { [pinKey("east").pk]: pin, [REVISIONS_KEY.pk]: { revisions: { M: revisions } } };
  expect((await (await stores({ items })).credentials.read("east")).state).toBe(state);
});

test("every parameter is written under the deployment's key", async () => {
  const { calls, credentials } = await stores({ keyArn: "arn:key" });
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
