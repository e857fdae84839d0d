// One deployment, broken in one way after another.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { packagePath } from "../../infra/root.ts";
import { envelope } from "../../shared/engine/hint.ts";
import { Credentials } from "../../shared/fleet/credentials.ts";
import { LEASE_KEY } from "../../shared/fleet/lease.ts";
import { MARKER } from "../../shared/fleet/marker.ts";
import { CONFIG_MAPS } from "../../shared/kube/resources.ts";
import { pause } from "../../shared/time.ts";
import { addNode, cidrsOf, converged, join, readLedger, removeNode } from "../support/ipam.ts";
import { wipeTable } from "../support/table.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east", "west"], { shared: true });
const podCidrs = { network: "prod", clusterCidrs: "10.0.0.0/16" };
const EAST = { name: "east", podCidrs: { ...podCidrs, pools: true } };
let [deployed, east, west] = [];

/** A failing key is found as stuck only after a few tries, so those findings have tests of their own. */
const findings = async () => (await deployed.findings()).filter((finding) => !finding.startsWith("stuck"));
const like = (...patterns) => patterns.map((pattern) => expect.stringMatching(pattern));

beforeAll(async () => {
  ({ east, west } = world.clusters);
  deployed = await world.deploy({ clusters: [EAST, { name: "west", podCidrs }] });
  await join(east, "e");
  await join(west, "w");
  await deployed.idle();
});

test("a healthy fleet shows as such, and the doctor finds nothing", async () => {
  const { stdout } = await deployed.cli("status");
  expect(stdout).toMatch(
    /the watcher is running[\s\S]+east +watched +watch +podCidrs[\s\S]+podCidrs +0 +0 +\d+ +0[\s\S]+2 of 256 \/24s/,
  );
  expect(await deployed.findings()).toEqual([]);
});

test("status --watch reports again until it is interrupted", async () => {
  const args = [packagePath("cli/main.ts"), "status", "--watch", "--local", "--config", deployed.file];
  const child = spawn(process.execPath, args);
  onTestFinished(() => child.kill());
  const exited = once(child, "exit");
  let reports = 0;
  for await (const line of createInterface({ input: child.stdout })) {
    if (line.includes("the watcher is running") && ++reports === 2) child.kill("SIGINT");
  }
  expect([reports, (await exited)[1]]).toEqual([2, "SIGINT"]);
});

test("a pause stops writes where it applies, and resuming adopts what happened meanwhile and catches up", async () => {
  expect((await deployed.cli("pause", "--controller", "nonesuch")).code).toBe(2);
  expect((await deployed.cli("pause", "--cluster", "east", "--controller", "pod-cidrs")).code).toBe(0);
  // Each worker remembers for a moment that nothing was paused, and a new one has nothing to remember.
  await deployed.idle();
  await deployed.stack.functions.get("pod-cidrs").kill();
  east.proxy.calls = [];
  await addNode(east, "while-paused");
  expect(await join(west, "elsewhere")).toEqual(["10.0.2.0/24"]);
  await addNode(east, "stand-in", { cidrs: ["10.0.3.0/24"] });
  await deployed.sweep();
  expect(east.proxy.writes).toEqual([]);
  expect(await findings()).toEqual(
    like(
      /^ledger east .*lacks.* stand-in/,
      /^ledger east .*no CIDR.* while-paused/,
      /^paused east podCidrs in cluster east/,
    ),
  );

  await deployed.cli("pause");
  expect(await deployed.cli("resume", "--cluster", "west")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("paused as a whole"),
  });
  expect((await deployed.cli("resume")).stdout).toContain("Resumed podCidrs in cluster east, and everything");
  expect(await converged(deployed.table, "prod", [east, west])).toBe(5);
});

test("the doctor names a second allocator, an overlap and a table that lags, and resync mends the table", async () => {
  await addNode(east, "foreign", { cidrs: await cidrsOf(west, "w") });
  await expect.poll(() => deployed.metric("OverlappingCidrs")).not.toEqual([]);
  await deployed.idle(2000);
  // Nothing may be mended before the doctor has looked.
  for (const { proxy } of [east, west])
    proxy.fault = ({ path }) => (path.includes("/nodes") ? { status: 502 } : undefined);
  await removeNode(west, "elsewhere");
  const { uid } = (await readLedger(deployed.table, "prod")).claims.find(({ node }) => node === "e");
  await wipeTable(world, ({ sk }) => sk.S.endsWith(uid));
  expect(await findings()).toEqual(
    like(
      /^ledger east the bitmap/,
      /^ledger east .*lacks.* e$/,
      /^ledger west the bitmap/,
      /^ledger west .*deleted Nodes elsewhere/,
      /^overlaps - 10.0.1.0\/24 of Node foreign/,
      /^second-allocator east .* foreign/,
    ),
  );
  [east.proxy.fault, west.proxy.fault] = [];
  await removeNode(east, "foreign");
  for (let sweeps = 0; sweeps < 2; sweeps++) {
    expect((await deployed.cli("resync")).code).toBe(0);
    await deployed.idle();
  }
  expect(await converged(deployed.table, "prod", [east, west])).toBe(4);
  expect(deployed.metric("BitmapItemsRepaired").length).toBeGreaterThan(0);
});

test("dead letters are shown with their reasons, named by the doctor, and redriven", async () => {
  deployed.deliver = () => {};
  await addNode(west, "redriven");
  const detail = {
    format: 1,
    controller: "podCidrs",
    cluster: "west",
    kind: "Node",
    keys: [{ name: "redriven" }],
    attempt: 9,
  };
  west.proxy.fault = ({ path }) => (path.endsWith("/redriven") ? { status: 500, body: "broken\u001b[2J" } : undefined);
  await deployed.stack.queues.call("outboard-pod-cidrs", "SendMessage", {
    MessageBody: JSON.stringify(envelope("Hint", detail)),
  });
  await expect.poll(() => deployed.total("DeadLettered")).toBe(1);
  west.proxy.fault = undefined;
  expect(await findings()).toContain("dead-letters - podCidrs has 1 dead letter");
  expect((await deployed.cli("redrive", "--show")).stdout).toContain("500 broken\\u001b[2J");
  expect((await deployed.cli("redrive")).stdout).toContain("podCidrs: moving 1 dead letter");
  await expect.poll(() => cidrsOf(west, "redriven")).toHaveLength(1);
  deployed.deliver = undefined;
});

test("the doctor names lost access, rights, CRDs, adoption and watcher, and connect mends them without a deploy", async () => {
  // The schedule must not start another watcher before the doctor has looked.
  deployed.intercept = (call, forward) =>
    call.caller === "watcher" && call.operation === "PutItem" ? { status: 400, body: "{}" } : forward(call);
  await deployed.stack.functions.get("watcher").kill();
  await deployed.table.update(LEASE_KEY, (lease) => ({ ...lease, expiresAt: 0 }));
  await east.kubectl(["delete", "crd/clustercidrs.networking.x-k8s.io", "clusterrole/outboard-pod-cidrs"]);
  await east.kubectl(["create", "clusterrole", "outboard-pod-cidrs", "--verb=get", "--resource=namespaces"]);
  const usurped = await deployed.cli("connect", "--cluster", "east");
  expect(usurped).toMatchObject({ code: 1, stderr: expect.stringContaining("someone else made the ClusterRole") });
  await east.kubectl(["label", "clusterrole", "outboard-pod-cidrs", "outboard.dev/access=true"]);
  const credentials = new Credentials("outboard", deployed.stack.aws);
  const { credential, proofs } = await credentials.readAll("west");
  const revoked = Object.fromEntries(
    Object.keys(proofs).map((identity) => [identity, { authorization: "Bearer revoked" }]),
  );
  await credentials.write("west", { ...credential, expiresAt: "2020-01-01T00:00:00Z" }, revoked);
  await deployed.table.update({ pk: "networks", sk: "prod" }, (network) => ({
    ...network,
    members: { ...network.members, west: { ...network.members.west, state: "due" } },
  }));
  west.proxy.fault = () => ({ status: 401, body: "Unauthorized" });
  expect(await findings()).toEqual(
    like(
      /^adoption west/,
      /^crds east .*clustercidrs/,
      /^rbac east .*patch nodes/,
      /^tokens west a token ran out at 2020/,
      /^watcher/,
    ),
  );
  [deployed.intercept, west.proxy.fault] = [];
  expect((await deployed.cli("connect")).code).toBe(0);
  void deployed.stack.invoke("watcher", {});
  await Promise.all([join(east, "mended"), join(west, "mended")]);
});

test("a rotation that a function cannot use keeps the old credential", async () => {
  const stored = async () => (await new Credentials("outboard", deployed.stack.aws).readAll("west")).proofs;
  const before = await stored();
  west.proxy.fault = ({ path }) => (path.includes("selfsubjectaccessreviews") ? { status: 500 } : undefined);
  expect(await deployed.cli("connect", "--cluster", "west")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("The old credential stays"),
  });
  west.proxy.fault = undefined;
  expect(await stored()).toEqual(before);
});

test("a removed cluster's claims stay until it is declared gone, which a cluster that answers cannot be", async () => {
  const gone = () => deployed.cli("disconnect", "--cluster", "west", "--gone", "--yes");
  expect(await gone()).toMatchObject({ code: 1, stderr: expect.stringContaining("still answers") });
  deployed = await world.deploy({ clusters: [EAST] });
  await deployed.sweep();
  expect(await findings()).toEqual(["orphans west it left network prod and keeps 3 claims"]);
  expect(await gone()).toMatchObject({ code: 1, stderr: expect.stringContaining("still answers") });
  await west.stop();
  expect((await gone()).stdout).toContain("release 3 claims in network prod");
  expect(await converged(deployed.table, "prod", [east])).toBe(4);
});

test("--replace accepts a rebuilt cluster, and releases the old one's blocks", async () => {
  await west.reset();
  deployed = await world.deploy({ clusters: [{ name: "east", on: "west", podCidrs }] });
  await deployed.sweep();
  expect(await deployed.cli("connect")).toMatchObject({ code: 1, stderr: expect.stringContaining("use --replace") });
  expect((await readLedger(deployed.table, "prod")).claims).toHaveLength(4);
  const tooSoon = await deployed.cli("connect", "--replace");
  expect(tooSoon).toMatchObject({ code: 1, stderr: expect.stringContaining("had this name is still there") });
  await east.stop();
  const replaced = await deployed.cli("connect", "--replace");
  expect(replaced.code, replaced.stderr).toBe(0);
  await join(west, "rebuilt");
  expect(await converged(deployed.table, "prod", [west])).toBe(1);
});

test("the local stack leaves a cluster that it had to refuse to the connect that is taking it over", async () => {
  const { owner } = (await west.kube.get(CONFIG_MAPS, MARKER)).data;
  await west.kube.patch(CONFIG_MAPS, MARKER, { data: { owner: "another" } });
  deployed = await world.deploy({ clusters: [{ name: "east", on: "west", podCidrs }] });
  // This is the first step of connect --take-over. The stack tries again every five seconds.
  await west.kube.patch(CONFIG_MAPS, MARKER, { data: { owner } });
  await pause(8000);
  expect(await new Credentials("outboard", deployed.stack.aws).read("east")).toMatchObject({ state: "refused" });
  const connected = await deployed.cli("connect");
  expect(connected.code, connected.stderr).toBe(0);
  expect(await join(west, "taken-over")).toHaveLength(1);
});
