// What the built-in controllers do when someone deletes their CRDs.
import { expect, test } from "vitest";
import { BALANCERS } from "../../functions/balancer/api.ts";
import { MULTI_CLUSTER_SERVICES, SERVICES } from "../../functions/multi-cluster-service/resources.ts";
import { CLUSTER_CIDRS } from "../../functions/pod-cidrs/pools.ts";
import { SERVICE_EXPORTS } from "../../functions/service-exports/resources.ts";
import { CRDS } from "../../infra/cluster/manifests.ts";
import { simulate } from "../../infra/testing/simulation/index.ts";
import { problemsOf } from "../../shared/engine/problems.ts";
import { addNode, cidrsOf } from "../support/ipam.ts";

const members = ["east", "west"];
const metadata = { namespace: "default", name: "web" };
const target = (name) => ({ name, scaleTargetRef: { apiVersion: "apps/v1", kind: "Deployment", name } });
const balancer = {
  selector: { matchLabels: { app: "web" } },
  targets: ["a", "b"].map(target),
  policy: { policyName: "priority", priorities: { targetOrder: ["a", "b"] } },
};

test("nothing is retried or dead-lettered, what is stuck says why, and all go on once it is back", async () => {
  const sim = await simulate({
    config: {
      clusters: [
        { name: "east", balancer: {}, podCidrs: { pools: true, clusterCidrs: "10.0.0.0/16" } },
        { name: "west" },
      ],
      serviceExports: { members },
      multiClusterService: { hub: "east", members },
    },
  });
  const { east } = sim.clusters;
  await east.kube.create(SERVICES, { metadata, spec: { ports: [{ port: 80 }] } });
  await east.kube.create(SERVICE_EXPORTS, { metadata });
  await east.kube.create(MULTI_CLUSTER_SERVICES, { metadata, spec: { types: ["CrossCluster"] } });
  await east.kube.create(BALANCERS, { metadata, spec: balancer });
  await east.kube.create(CLUSTER_CIDRS, {
    metadata: { name: "pool" },
    spec: { ipv4: "10.1.0.0/16", perNodeHostBits: 8 },
  });
  await sim.run(10_000);

  for (const crd of await east.kube.list(CRDS)) await east.kube.delete(CRDS, crd.metadata);
  await sim.until(async () => (await east.kube.list(CRDS)).length === 0);
  await addNode(east, "new");
  for (let sweeps = 0; sweeps < 2; sweeps++) await sim.run(10 * 60_000).then(() => sim.tick());
  await sim.run(60_000);

  const controllers = ["balancer", "podCidrs", "serviceExports", "multiClusterService"];
  const failures = sim.logs.filter(({ message }) => message.startsWith("failed"));
  expect(new Set(failures.map(({ controller, kind, error }) => `${controller} ${kind}: ${error}`))).toEqual(new Set());
  expect(controllers.flatMap((name) => sim.deadLetters(name))).toEqual([]);
  // A hub without the CRD has no work left to be stuck on. `doctor` finds that by asking the cluster.
  for (const name of controllers.slice(0, -1)) {
    const problems = await Promise.all(["east", "*"].map((cluster) => sim.table.query(problemsOf(name, cluster))));
    expect(JSON.stringify(problems), name).toContain("does not serve");
  }

  await sim.connect("east");
  await sim.until(() => cidrsOf(east, "new"));
});
