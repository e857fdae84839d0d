import { execFileSync } from "node:child_process";
import { createServer as createHttpServer } from "node:http";
import { createServer } from "node:https";
import { connect } from "node:net";
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { dynatraceSender, Monitoring } from "../../../functions/node-cache/dynatrace.ts";
import { baseUrl, entityOf } from "../../../functions/node-cache/dynatrace-api.ts";
import { listen } from "../../../infra/local/ports.ts";
import { motoServer } from "../../../infra/toolchain/tools.mjs";
import { startReceiver } from "../../support/ec2-nodes.ts";

let server, cert;
const warn = vi.fn();
const hosts = [{ entityId: "HOST-1", ipAddresses: ["10.1.0.1"] }];

beforeAll(async () => {
  // moto's environment has an OpenSSL, which the machine may not.
  const openssl = motoServer().replace(/moto_server$/, "openssl");
  const key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "-"];
  const subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"];
  const pem = execFileSync(openssl, ["req", "-x509", ...key, ...subject], { encoding: "utf8", stdio: "pipe" });
  cert = pem.slice(pem.indexOf("-----BEGIN CERTIFICATE"));
  server = await startReceiver((handler) => createServer({ key: pem, cert }, handler), "https");
});
beforeEach(() => {
  server.requests.length = 0;
  server.answer = ({ method }) => [200, method === "GET" ? hosts : {}];
});
afterAll(() => server.close());

/** Sends one notice about a Node of a DynaKube with this spec. */
function send(spec, { secrets = { d: { apiToken: "t" } }, ...entry } = {}) {
  const encoded = (data) => Object.fromEntries(Object.entries(data).map(([key, value]) => [key, btoa(value)]));
  const kube = {
    list: async () => [
      { metadata: { name: "d", namespace: "dynatrace" }, spec: { apiUrl: `${server.url}/api`, ...spec } },
    ],
    get: async ({ kind }, { name }) =>
      kind === "Secret" ? secrets[name] && { data: encoded(secrets[name]) } : { ca: { data: { certs: cert } } }[name],
  };
  const context = { kube, cluster: { nodeCache: { dynatrace: {} } }, log: { info() {}, warn } };
  const sender = dynatraceSender(context, new Monitoring(context));
  return sender(
    { name: "a", dynakube: "d", dynakubeIp: "10.1.0.1", ...entry },
    { seen: 1e12 },
    AbortSignal.timeout(60_000),
  );
}

test("the certificate is checked, against trustedCAs too, unless skipCertCheck says otherwise", async () => {
  await expect(send({})).rejects.toThrow(/self-signed/);
  await expect(send({ trustedCAs: "nowhere" })).rejects.toThrow("the ConfigMap dynatrace/nowhere is missing");
  expect([await send({ trustedCAs: "ca" }), await send({ skipCertCheck: true })]).toEqual([true, true]);
});

test("the token and the proxy come from the Secrets that the DynaKube names", async () => {
  const tunnels = [];
  const proxy = createHttpServer().on("connect", ({ url, headers }, client) => {
    tunnels.push([url, headers["proxy-authorization"]]);
    const upstream = connect(Number(new URL(server.url).port), "127.0.0.1").on("error", () => {});
    client.on("error", () => {}).write("HTTP/1.1 200 OK\r\n\r\n");
    client.pipe(upstream).pipe(client);
  });
  onTestFinished(() => void proxy.close());
  const secrets = { tokens: { apiToken: "other" }, via: { proxy: `http://u:p@127.0.0.1:${await listen(proxy)}` } };
  expect(await send({ tokens: "tokens", trustedCAs: "ca", proxy: { valueFrom: "via" } }, { secrets })).toBe(true);
  expect(tunnels[0]).toEqual([new URL(server.url).host, `Basic ${btoa("u:p")}`]);
  expect(server.requests.map(({ headers }) => headers.authorization)).toEqual(["Api-Token other", "Api-Token other"]);
});

test.each([
  ["a platform token", { secrets: { d: { apiToken: "dt0s16.x" } } }, []],
  ["a DynaKube that is gone", { dynakube: "earlier" }, []],
  ["a Node that nothing monitors", { dynakube: undefined }, []],
  ["a deleted Node that had no IP", { dynakubeIp: undefined, gone: 1 }, []],
  ["an unknown host", { dynakubeIp: "10.1.0.9" }, ["GET"]],
])("%s leaves nothing to send", async (_, options, methods) => {
  expect(await send({ trustedCAs: "ca" }, options)).toBe(false);
  expect(server.requests.map(({ method }) => method)).toEqual(methods);
});

test("a 404 for the list of hosts is a warning of its own, unlike a host that is not in the list", async () => {
  expect([await send({ trustedCAs: "ca" }, { dynakubeIp: "10.1.0.9" }), warn.mock.calls]).toEqual([false, []]);
  server.answer = () => [404];
  expect(await send({ trustedCAs: "ca" })).toBe(false);
  expect(warn.mock.calls).toEqual([
    [expect.stringContaining("404 for its list of hosts"), expect.objectContaining({ dynakube: "d" })],
  ]);
});

test("a 404 ends the matter, while other answers and a missing token are errors", async () => {
  const trusting = { trustedCAs: "ca" };
  await expect(send(trusting, { secrets: { d: {} } })).rejects.toThrow("the Secret dynatrace/d has no key apiToken");
  server.answer = ({ method }) => (method === "GET" ? [200, hosts] : [404]);
  expect(await send(trusting)).toBe(false);
  server.answer = ({ method }) => (method === "GET" ? [200, hosts] : [202]);
  await expect(send(trusting)).rejects.toThrow("POST /v1/events: Dynatrace answered 202");
  server.answer = () => [200, { hosts }];
  await expect(send(trusting)).rejects.toThrow("not a list of hosts");
});

test.each([
  ["https://abc.live.example.com/api/", "https://abc.live.example.com/api"],
  ["https://managed.example.com/e/abc/api?x#y", "https://managed.example.com/e/abc/api"],
  ["https://abc.apps.example.com/ui", "https://abc.live.example.com/api"],
  ["https://abc.dev.apps.example.com", "https://abc.dev.example.com/api"],
])("the base of %s", (apiUrl, base) => expect(baseUrl(apiUrl)).toBe(base));

test("the last host with the IP in the network zone wins", () => {
  const zoned = ["default", "", "eu", "us"].map((networkZoneId, i) => ({
    entityId: `H${i}`,
    networkZoneId,
    ipAddresses: ["ip"],
  }));
  expect([undefined, "eu", "asia"].map((zone) => entityOf(zoned, "ip", zone))).toEqual(["H1", "H2", undefined]);
});
