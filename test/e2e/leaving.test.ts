// Tokens, leaving and a canary, on real API servers.

import { createPrivateKey, sign } from "node:crypto";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { SLICES } from "../../functions/multi-cluster-service/resources.ts";
import { withKube } from "../../infra/cluster/kubeconfig.ts";
import { ACCOUNT, json } from "../../infra/local/call.ts";
import { runCli } from "../../infra/testing/deployed.ts";
import { Credentials } from "../../shared/fleet/credentials.ts";
import { MARKER } from "../../shared/fleet/marker.ts";
import { claimsOf, SERVICE_ACCOUNTS, serviceAccountOf } from "../../shared/fleet/token.ts";
import { CONFIG_MAPS } from "../../shared/kube/resources.ts";
import { startAccount } from "../support/account.ts";
import { addressesOf, ExportedService, endpointsAt } from "../support/shared-service.ts";
import { useWorld } from "../support/use-world.ts";
import { startPuppeteer, WIDGETS, WIDGETS_FILE } from "../support/widgets.ts";

const world = useWorld(["east", "west"]);
const DAY = 86_400;

/** The same token as if the server had issued it that many days ago. */
function aged({ keyFile }, authorization, days) {
  const [header, payload] = authorization.slice("Bearer ".length).split(".");
  const claims = JSON.parse(Buffer.from(payload, "base64url"));
  for (const field of ["iat", "nbf", "exp"]) claims[field] -= days * DAY;
  const signed = `${header}.${Buffer.from(JSON.stringify(claims)).toString("base64url")}`;
  const key = createPrivateKey(readFileSync(join(dirname(keyFile), "sa.key")));
  return `Bearer ${signed}.${sign("sha256", Buffer.from(signed), { key, dsaEncoding: "ieee-p1363" }).toString("base64url")}`;
}

test("a function renews its own token, within the limits of the admission policy", async () => {
  const { east } = world.clusters;
  const deployed = await world.deploy({ clusters: [{ name: "east" }] });
  const credentials = new Credentials("outboard", deployed.stack.aws);
  const current = async () => (await credentials.readAll("east")).proofs.clusters.authorization;
  const [first, credential] = [await current(), await credentials.read("east")];
  const { secret } = claimsOf(first);
  const age = async (days) => {
    await credentials.write("east", credential, { clusters: { authorization: aged(east, first, days) } });
    await deployed.stack.functions.get("clusters").kill();
  };

  const other = JSON.parse(
    await east.kubectl(["create", "secret", "generic", "outboard-token-b", "-n", "kube-system", "-o", "json"]),
  );
  const ask = (spec, account = serviceAccountOf("clusters").name) =>
    withKube({ ...east.endpoint, authorization: first }, (kube) =>
      kube.request({
        method: "POST",
        path: `/api/v1/namespaces/kube-system/serviceaccounts/${account}/token`,
        body: { spec },
      }),
    ).then(
      () => "issued",
      ({ message }) => message,
    );
  const boundTo = (ref) => ({
    expirationSeconds: 30 * DAY,
    boundObjectRef: { apiVersion: "v1", kind: "Secret", ...ref },
  });
  await expect
    .poll(() => ask({ ...boundTo(secret), expirationSeconds: 30 * DAY + 1 }))
    .toMatch(/may last 2592000 s at most/);
  for (const spec of [{}, boundTo({ name: "outboard-token-b" }), boundTo({ name: "outboard-token-b", uid: "" })])
    expect(await ask(spec)).toMatch(/must be bound to the same Secret/);
  const wrongUid = await ask(boundTo({ name: "outboard-token-b", uid: secret.uid }));
  expect([wrongUid.includes("does not match"), wrongUid.includes(other.metadata.uid)]).toEqual([true, false]);
  expect(await ask(boundTo(secret), "outboard-watcher")).toMatch(/403/);
  await east.kubectl(["delete", "secret", "outboard-token-b", "-n", "kube-system"]);

  await age(11);
  await deployed.sweep();
  const renewed = claimsOf(await current());
  expect([renewed.secret, renewed.expiresAt - renewed.issuedAt]).toEqual([secret, 30_000 * DAY]);
  expect(renewed.issuedAt).toBeGreaterThanOrEqual(claimsOf(first).issuedAt);

  await age(31);
  await east.kubectl(["delete", "validatingadmissionpolicybinding", "outboard"]);
  expect(await deployed.findings()).toEqual([
    expect.stringMatching(/^tokens east a token ran out at /),
    expect.stringMatching(/^tokens east the ValidatingAdmissionPolicyBinding outboard is missing/),
  ]);
  expect(await deployed.cli("connect")).toMatchObject({ code: 0, stderr: "" });
  expect(await east.kubectl(["get", "secrets", "-n", "kube-system", "-o", "name"])).not.toContain(secret.name);
});

test("what a stopped controller leaves is reported, and undone only on request, even without its code or the stack", async () => {
  const { east, west } = world.clusters;
  const puppeteer = await startPuppeteer();
  onTestFinished(puppeteer.close);
  let deployed = await world.deploy({
    controllers: [WIDGETS_FILE],
    groups: [{ name: "prod", selector: "env=prod", widgets: puppeteer.settings }],
    serviceExports: { members: { selector: "env=prod" } },
    clusters: [{ name: "east", labels: { env: "prod" } }],
  });
  const inWest = ["--cluster", "west", "--kubeconfig", west.kubeconfig];
  const ref = { namespace: "default", name: "left" };
  const finalizers = async ({ kube }) => (await kube.get(WIDGETS, ref))?.metadata.finalizers;
  const api = new ExportedService(world, "leaving");
  expect(await deployed.cli("connect", ...inWest, "--label", "env=prod")).toMatchObject({ code: 0 });
  await api.createNamespace("east");
  for (const cluster of [east, west]) await cluster.kube.create(WIDGETS, { metadata: ref, spec: {} });
  for (const name of ["west", "east"]) await api.exportFrom(name);
  const slice = (address) => ({
    metadata: { name: "own", labels: { "kubernetes.io/service-name": "api" } },
    addressType: "IPv4",
    endpoints: endpointsAt([address]),
    ports: [{ name: "http", port: 8080 }],
  });
  await api.create("east", SLICES, slice("10.1.0.1"));
  await api.create("west", SLICES, slice("10.2.0.1"));
  const routed = async ({ kube }) =>
    (await kube.list(SLICES, { namespace: "leaving", labelSelector: api.copySelector })).flatMap(addressesOf).sort();
  const state = async () => [await routed(east), await routed(west), await finalizers(west)];
  const untouched = [["10.1.0.1", "10.2.0.1"], ["10.1.0.1", "10.2.0.1"], ["outboard.dev/widgets"]];
  await expect.poll(state).toEqual(untouched);

  // A mistyped label freezes the member, and a prune that is not agreed to changes nothing.
  expect(await deployed.cli("label", "--cluster", "west", "env=prdo")).toMatchObject({ code: 0 });
  const declined = await deployed.cli("connect", ...inWest, "--prune");
  expect([declined.code, declined.stdout]).toEqual([1, expect.stringContaining("remove our finalizer from 1 Widget")]);
  expect(await state()).toEqual(untouched);
  expect(await deployed.cli("connect", ...inWest, "--prune", "--yes")).toMatchObject({ code: 0 });
  await expect.poll(state).toEqual([["10.1.0.1"], [], undefined]);
  expect([await api.import("west"), await api.conditions("west")]).toEqual([undefined, {}]);
  expect(await deployed.cli("connect", ...inWest, "--label", "env=prod")).toMatchObject({ code: 0 });
  await expect.poll(state).toEqual(untouched);

  // Both controllers are taken out of the file.
  deployed = await world.deploy({ clusters: [{ name: "east" }] });
  await east.kube.delete(WIDGETS, ref);
  await deployed.sweep();
  expect(deployed.metric("ClusterFrozen", { Cluster: "east" })).toContain(1);
  const doctor = await deployed.cli("doctor", "--cluster", "east");
  expect(doctor.stdout).toMatch(
    /serviceExports no longer runs there.*\n.*--prune, which will: delete 2 EndpointSlices/,
  );
  expect(doctor.stdout).toMatch(/widgets no longer runs there.*\n.*remove our finalizer from 1 Widget/);
  expect([await routed(east), await finalizers(east)]).toEqual(untouched.slice(1));
  expect(await deployed.cli("connect", "--prune", "--yes")).toMatchObject({ code: 0, stderr: "" });
  expect([await routed(east), await east.kube.get(WIDGETS, ref), await api.conditions("east")]).toEqual([
    [],
    undefined,
    {},
  ]);
  expect((await deployed.cli("doctor", "--cluster", "east")).stdout).toContain("Found nothing wrong");

  // AWS no longer has the stack, which counts only in the account and region that the marker names.
  const account = await startAccount(deployed);
  onTestFinished(account.close);
  account.fault = ({ service }) =>
    service === "lambda"
      ? { ...json({ message: "no such function" }, 404), headers: { "x-amzn-errortype": "ResourceNotFoundException" } }
      : undefined;
  const ownedIn = (region) =>
    west.kube.patch(CONFIG_MAPS, MARKER, { data: { owner: `aws/${ACCOUNT}/${region}/outboard` } });
  const afterDestroy = () => account.cli("disconnect", "--deployment", "outboard", ...inWest, "--yes");
  await ownedIn("eu-west-1");
  expect(await afterDestroy()).toMatchObject({ code: 1, stderr: expect.stringContaining("nothing is touched") });
  await ownedIn("us-east-1");
  // A marker of 0.2 has no record, so the roles have to say which kinds carry a finalizer.
  await west.kube.patch(CONFIG_MAPS, MARKER, { data: { controllers: null } });
  expect(await afterDestroy()).toMatchObject({ code: 0, stdout: expect.stringContaining("no longer exists") });
  expect([await routed(west), await finalizers(west)]).toEqual([[], undefined]);

  await deployed.stop();
  const bare = await runCli(["disconnect", "--cluster", "east", "--kubeconfig", east.kubeconfig, "--yes"], {
    cwd: dirname(east.caFile),
  });
  expect(bare).toMatchObject({ code: 0, stderr: "" });
  const ours = ["get", "clusterroles,validatingadmissionpolicies", "-l", "outboard.dev/access", "-o", "name"];
  for (const cluster of [east, west])
    expect([await cluster.kubectl(ours), await cluster.kube.get(CONFIG_MAPS, MARKER)]).toEqual(["", undefined]);
  expect(puppeteer.callsFor("left", "finalize")).toEqual([]);
}, 360_000);

test("a canary that fails gives its cluster back under an alarm, and the operator can try it again", async () => {
  const { east, west } = world.clusters;
  const puppeteer = await startPuppeteer();
  onTestFinished(puppeteer.close);
  const canary = { use: new URL("widgets-next.ts", WIDGETS_FILE), selector: "env=dev" };
  const deployed = await world.deploy({
    controllers: [{ use: WIDGETS_FILE, canary }],
    clusters: [
      { name: "east", labels: { env: "dev" }, widgets: puppeteer.settings },
      { name: "west", widgets: puppeteer.settings },
    ],
  });
  const ref = { namespace: "default", name: "tried" };
  const made = ({ kube }) => kube.get(SERVICE_ACCOUNTS, { ...ref, name: "tried-next" });
  const servedByStable = () => [...new Set(puppeteer.callsFor("tried").map(({ cluster }) => cluster))];
  for (const { kube } of [east, west]) await kube.create(WIDGETS, { metadata: ref, spec: { size: 1 } });
  await expect.poll(async () => [Boolean(await made(east)), servedByStable()]).toEqual([true, ["west"]]);

  await east.kube.patch(WIDGETS, ref, { spec: { size: 10 } });
  await expect.poll(() => deployed.metric("CanaryFailed", { Controller: "widgets" })).toContain(1);
  expect(await deployed.findings()).toEqual([
    "canary - the canary of widgets has given way, because it failed on Widget default/tried in cluster east: a new bug",
    expect.stringMatching(/^canary east only the canary of widgets wants the ServiceAccount default\/tried-next/),
  ]);
  expect((await deployed.cli("status")).stdout).toMatch(
    /the canary of widgets failed at .*\n.*\n.*\nstable +2 +\d+ +0 +\d+ ms\ncanary +0 +\d+ +[1-9]/,
  );
  expect([Boolean(await made(east)), await made(west), servedByStable()]).toEqual([true, undefined, ["west", "east"]]);

  await east.kube.patch(WIDGETS, ref, { spec: { size: 2 } });
  await east.kube.delete(SERVICE_ACCOUNTS, { ...ref, name: "tried-next" });
  expect(await deployed.cli("canary", "retry")).toMatchObject({ code: 0, stderr: "" });
  await expect.poll(() => made(east)).toBeDefined();
});
