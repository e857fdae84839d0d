import { expect, test } from "vitest";
import { SLICES } from "../../functions/multi-cluster-service/resources.ts";
import { SERVICE_EXPORTS } from "../../functions/service-exports/resources.ts";
import { simulate } from "../../infra/testing/simulation/index.ts";
import { names } from "../support/ipam.ts";
import { ExportedService, SharedService } from "../support/shared-service.ts";

const PROD = { env: "prod" };
const members = { selector: "env=prod" };
const groups = [{ name: "all", selector: "env" }];
const listed = (name, labels = PROD) => ({ name, labels });
const IN_THREES = [["functions/service-sharing/parts.ts", "PER_PART = 100", "PER_PART = 3"]];

async function exported(sim, namespace, exporters) {
  const api = new ExportedService(sim, namespace);
  await api.createNamespace(...Object.keys(sim.clusters));
  for (const [i, cluster] of exporters.entries()) {
    await api.createService({}, cluster);
    await api.putSlice(cluster, "own", [`10.${i}.0.1`]);
    await api.create(cluster, SERVICE_EXPORTS, {});
  }
  return api;
}

test("a cluster that joins imports, and one that is not selected does not", async () => {
  const sim = await simulate({ config: { groups, clusters: [listed("east")], serviceExports: { members } } });
  for (const name of ["west", "lab"]) sim.cluster(name);
  const api = await exported(sim, "shop", ["east"]);
  await sim.settle();
  await sim.join("west", PROD);
  await sim.join("lab", { env: "dev" });
  await sim.run(30_000);
  expect([await api.addresses("west"), await api.addresses("lab")]).toEqual([["10.0.0.1"], []]);
  expect([sim.clusters.lab.writes, sim.problems]).toEqual([[], []]);
});

test.each(["joined", "listed"])("a mistyped label on a %s exporter deletes nothing anywhere", async (how) => {
  const configWith = (labels) => ({
    groups,
    clusters: [listed("east"), ...(how === "listed" ? [listed("west", labels)] : [])],
    serviceExports: { members },
  });
  const sim = await simulate({ config: configWith(PROD) });
  const label = (labels) => (how === "listed" ? sim.redeploy(configWith(labels)) : sim.join("west", labels));
  await label(PROD);
  const api = await exported(sim, "shop", ["west"]);
  await sim.until(async () => (await api.addresses("east")).length > 0);
  await sim.settle();

  await label({ env: "prdo" });
  await sim.run(70_000);
  await api.putSlice("west", "own", ["10.0.0.2"]);
  await sim.sweep();
  expect([await api.addresses("east"), await api.addresses("west")]).toEqual([["10.0.0.1"], ["10.0.0.1"]]);
  expect((await api.conditions("west")).Ready).toBe("True Exported");
  expect(
    Object.values(sim.clusters).flatMap(({ writes }) => writes.filter(({ method }) => method === "DELETE")),
  ).toEqual([]);

  await label(PROD);
  await sim.until(async () => (await api.addresses("east")).includes("10.0.0.2"), 90_000);
});

test("a sweep in parts leaves what is right alone, and finds a missed change in any part", async () => {
  const clusters = names("c", 8).map((name) => listed(name));
  const sim = await simulate({ config: { clusters, serviceExports: { members } }, cuts: IN_THREES });
  const spread = [["c-7"], ["c-0", "c-4"], ["c-3", "c-5", "c-6"], ["c-0", "c-2", "c-4", "c-6"]];
  const all = [];
  for (const [i, exporters] of spread.entries()) all.push(await exported(sim, `shop-${i}`, exporters));
  await sim.run(30_000);
  await sim.sweep();

  const calls = () => Object.values(sim.clusters).flatMap((each) => each.calls.splice(0));
  const passedOver = (made) => [...new Set(made.flatMap(({ path }) => /shop-\d/.exec(path) ?? []))];
  calls();
  await sim.sweep();
  // Only the last has more sources than a part may list.
  expect(passedOver(calls())).toEqual(["shop-3"]);
  expect(sim.metric("ServiceExports").at(-1)).toBe(10);

  sim.deliver = (event, send) => event["detail-type"] === "Hint" || send();
  await all[0].putSlice("c-7", "own", ["10.0.0.9"]);
  for (const [api, cluster] of [
    [all[1], "c-7"],
    [all[2], "c-1"],
    [all[3], "c-5"],
  ]) {
    const [name] = Object.keys(await api.copies(cluster));
    await api.kube(cluster).delete(SLICES, { ...api.ref, name });
  }
  await sim.run(5000);
  expect(await all[0].addresses("c-0")).toEqual(["10.0.0.1"]);
  await sim.sweep();
  for (const { name } of clusters) {
    const found = await Promise.all(all.map((api) => api.addresses(name)));
    expect([found[0], found.map(({ length }) => length)]).toEqual([["10.0.0.9"], [1, 2, 3, 4]]);
  }
  expect(sim.problems).toEqual([]);
});

test("a hub that is not selected still serves a MultiClusterService, in parts too", async () => {
  const config = { groups, clusters: [listed("east", {})], multiClusterService: { hub: "east", members } };
  const sim = await simulate({ config, cuts: IN_THREES });
  const consumers = names("c", 5);
  for (const name of [...consumers, "west"]) await sim.join(name, PROD);
  const api = new SharedService(sim, "shop");
  await api.createService();
  await api.createMcs(["west"], consumers);
  await api.putSlice("west", "own", ["10.0.0.1"]);
  await sim.run(30_000);
  await sim.sweep();
  for (const { calls } of Object.values(sim.clusters)) calls.length = 0;
  await sim.sweep();
  expect(sim.clusters.west.calls.filter(({ path }) => path.includes("shop"))).toEqual([]);

  sim.deliver = (event, send) => event["detail-type"] === "Hint" || send();
  await api.putSlice("west", "own", ["10.0.0.2"]);
  await sim.sweep();
  for (const name of consumers) expect(await api.addresses(name)).toEqual(["10.0.0.2"]);
  expect([await api.addresses("east"), sim.problems]).toEqual([[], []]);
});
