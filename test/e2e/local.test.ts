// The real `outboard local` process.

import { execFileSync } from "node:child_process";
import { cpSync } from "node:fs";
import { join as joinPath } from "node:path";
import { expect, test } from "vitest";
import { localOwner } from "../../infra/local/owner.ts";
import { runCli } from "../../infra/testing/deployed.ts";
import { until } from "../../infra/testing/wait.ts";
import { MARKER } from "../../shared/fleet/marker.ts";
import { CONFIG_MAPS, NODES } from "../../shared/kube/resources.ts";
import { addNode, addNodes, cidrsOf, converged, join, names, readLedger, removeNode } from "../support/ipam.ts";
import { startLocal } from "../support/outboard-local.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east", "west"]);
const podCidrs = { network: "prod", clusterCidrs: "10.0.0.0/14" };

test("killed in mid-burst, it converges from its state, from an empty table and from an earlier run's", {
  timeout: 400_000,
}, async () => {
  const { east, west } = world.clusters;
  const file = world.configure({ clusters: [{ name: "east", podCidrs }] });
  const [state, earlier] = ["state", "earlier"].map((name) => joinPath(world.dir, name));
  const processesUsing = (text) =>
    execFileSync("ps", ["-eo", "args"], { encoding: "utf8" })
      .split("\n")
      .filter((line) => line.includes(text));

  async function crashInBurst(run, prefix) {
    let patches = 0;
    east.proxy.fault = async ({ method }) =>
      void (method === "PATCH" && ++patches === 30 && (await run.stop("SIGKILL")));
    await addNodes(east, names(prefix, 100));
    await until("it is killed", () => patches >= 30);
    await run.stop("SIGKILL");
    east.proxy.fault = undefined;
    await Promise.all(names(prefix, 10).map((name) => removeNode(east, name)));
    expect((await east.kube.list(NODES)).some(({ spec }) => !spec.podCIDR)).toBe(true);
    await expect.poll(() => processesUsing(state)).toEqual([]);
  }

  await using first = await startLocal(file, ["--install", "--state-dir", state]);
  await crashInBurst(first, "a");
  cpSync(state, earlier, { recursive: true });

  await using withState = await startLocal(file, ["--install", "--state-dir", state]);
  expect(await converged(withState.table, "prod", [east])).toBe(90);
  await crashInBurst(withState, "b");

  await using empty = await startLocal(file);
  expect(await converged(empty.table, "prod", [east])).toBe(180);
  await crashInBurst(empty, "c");

  await using stale = await startLocal(file, ["--state-dir", earlier]);
  expect(await converged(stale.table, "prod", [east])).toBe(270);
  expect(await runCli(["local", "--config", file])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("already running"),
  });
  expect(await stale.stop()).toBe(0);

  await addNode(west, "stranger");
  world.configure({ clusters: [{ name: "east", on: "west", podCidrs }] });
  await using misled = await startLocal(file, ["--install", "--state-dir", earlier]);
  expect(misled.output).toContain("cluster east is mismatched: another cluster answers under this name");
  expect((await runCli(["resync", "--config", file, "--local"])).code).toBe(0);
  await until("a sweep has run", () => misled.output.includes("the cluster cannot be used"));
  expect((await readLedger(misled.table, "prod")).claims).toHaveLength(270);
  expect([await cidrsOf(west, "stranger"), await west.kube.get(CONFIG_MAPS, MARKER), west.proxy.writes]).toEqual([
    undefined,
    undefined,
    [],
  ]);
  expect(await west.kubectl(["get", "clusterroles", "-l", "outboard.dev/access"])).toBe("");
});

test("it prints each published event on one line, with nothing that could drive a terminal", async () => {
  const rules = [{ apiVersion: "v1", kind: "ConfigMap", labelSelector: "a", fields: "data", announceExisting: true }];
  const metadata = { namespace: "default", name: "note", labels: { a: "b" } };
  await world.clusters.east.kube.create(CONFIG_MAPS, { metadata, data: { text: "one\ntwo\u009b" } });
  await using run = await startLocal(world.configure({ clusters: [{ name: "east", forward: { rules } }] }));
  const [line, json] = await until("it is printed", () => /^outboard: published (.*)\n/m.exec(run.output));
  expect(JSON.parse(json)).toMatchObject({
    source: "outboard.forward",
    detail: { fields: { data: { text: "one\ntwo\u009b" } } },
  });
  expect(line).not.toContain("\u009b");
});

test("another deployment's cluster is refused until taken over, and one cluster cannot have two names", async () => {
  const { east } = world.clusters;
  await east.kube.create(CONFIG_MAPS, {
    metadata: MARKER,
    data: { owner: "aws/123456789012/eu-west-1/prod", cluster: "east" },
  });
  await addNode(east, "theirs");
  const refused = await world.deploy({ clusters: [{ name: "east", podCidrs }] });
  await refused.sweep();
  expect([await cidrsOf(east, "theirs"), refused.metric("ClusterMismatched")[0]]).toEqual([undefined, 1]);

  await world.deploy({ clusters: [{ name: "east", podCidrs }] }, { takeOver: true });
  expect(await join(east, "ours")).toHaveLength(1);
  const twins = await world.deploy(
    {
      clusters: [
        { name: "east", podCidrs },
        { name: "twin", on: "east" },
      ],
    },
    { takeOver: true },
  );
  expect(JSON.parse(twins.stack.parameters.get("/outboard/outboard/clusters/twin")).reason).toContain(
    "already connected as east",
  );
});

test("the printed manifests apply, and grant what the controllers need and no more", async () => {
  const { west } = world.clusters;
  const file = world.configure({ clusters: [{ name: "west", podCidrs: { pools: true } }] });
  const { stdout } = await runCli(["manifests", "--cluster", "west", "--config", file]);
  expect(await west.kubectl(["apply", "-f", "-"], stdout)).toContain("clustercidrs.networking.x-k8s.io created");
  const may = (...what) =>
    west.kubectl(["auth", "can-i", "--as=system:serviceaccount:kube-system:outboard-pod-cidrs", ...what]).then(
      () => true,
      () => false,
    );
  expect(await Promise.all([may("patch", "nodes"), may("delete", "nodes"), may("get", "secrets", "-A")])).toEqual([
    true,
    false,
    false,
  ]);
  expect(await runCli(["manifests", "--cluster", "north", "--config", file])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("has west"),
  });
});

test("a dry run's marker keeps nobody out, but only until that deployment acts", async () => {
  const { east } = world.clusters;
  const run = (name, dryRun) => world.deploy({ name, clusters: [{ name: "east", podCidrs: { ...podCidrs, dryRun } }] });
  const owner = async () => (await east.kube.get(CONFIG_MAPS, MARKER)).data.owner;
  await run("trial", true);
  await run("trial", false);
  await run("other", true);
  expect(await owner()).toBe(localOwner("trial"));
});
