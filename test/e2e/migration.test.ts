import { expect, test } from "vitest";
import { NODES } from "../../shared/kube/resources.ts";
import { pause } from "../../shared/time.ts";
import { addNode, converged, overlapping } from "../support/ipam.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east"]);

test("kube-controller-manager and Outboard hand allocation back and forth while Nodes keep joining", {
  timeout: 300_000,
}, async () => {
  const { east } = world.clusters;
  const deploy = (dryRun) =>
    world.deploy({ clusters: [{ name: "east", podCidrs: { network: "prod", clusterCidrs: "10.0.0.0/13", dryRun } }] });
  const upstream = () =>
    east.runControllerManager(["node-ipam-controller"], { "allocate-node-cidrs": true, "cluster-cidr": "10.0.0.0/13" });
  const served = async (byUs) =>
    (await east.kube.list(NODES)).filter(
      ({ spec, metadata }) => spec.podCIDR && byUs === Boolean(metadata.annotations?.["outboard.dev/pod-cidrs"]),
    ).length;
  const servesMore = async (byUs) =>
    expect.poll(() => served(byUs), { interval: 300 }).toBeGreaterThan((await served(byUs)) + 5);

  let joining = true;
  const joiner = (async () => {
    for (let i = 0; joining && i < 2000; i++) await Promise.all([addNode(east, `n-${i}`), pause(150)]);
  })();
  try {
    let deployed;
    for (let round = 0; round < 2; round++) {
      deployed = await deploy(true);
      east.proxy.calls = [];
      await expect
        .poll(() => deployed.logs)
        .toContainEqual(expect.objectContaining({ message: "dry run: would write", action: "assign pod CIDRs" }));
      // The second time, our table hears nothing of what upstream does.
      if (round === 1) deployed.deliver = () => {};
      const manager = upstream();
      await servesMore(false);
      await manager.stop();
      expect(east.proxy.writes).toEqual([]);
      deployed = await deploy(false);
      await servesMore(true);
    }
    joining = false;
    await joiner;
    await converged(deployed.table, "prod", [east]);
    expect(overlapping((await east.kube.list(NODES)).map(({ spec }) => spec.podCIDR))).toEqual([]);
  } finally {
    joining = false;
  }
});
