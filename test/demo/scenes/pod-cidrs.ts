import assert from "node:assert/strict";
import { addNodes, converged, names, removeNode } from "../../support/ipam.ts";
import type { Scene } from "../scene.ts";

export default {
  title: "Pod CIDRs: two clusters share one range",
  order: 10,

  prepare({ config }) {
    const podCidrs = { clusterCidrs: ["10.244.0.0/20", "fd00:10::/56"], network: "prod" };
    for (const cluster of config.clusters) cluster.podCidrs = podCidrs;
  },

  async play({ world, deployed, say }) {
    const { east, west } = world.clusters;
    say("Four Nodes join each cluster, and then one of each is deleted.\n");
    await Promise.all([east, west].map((cluster) => addNodes(cluster, names(cluster.name, 4))));
    assert.equal(await converged(deployed.table, "prod", [east, west]), 8);
    await Promise.all([removeNode(east, "east-1"), removeNode(west, "west-2")]);
    assert.equal(await converged(deployed.table, "prod", [east, west]), 6);
    const [{ stdout }, status] = await Promise.all([deployed.cli("cidrs"), deployed.cli("status")]);
    assert.match(status.stdout, /east +watched[\s\S]+west +watched/);
    say(`$ outboard status\n${status.stdout}\n$ outboard cidrs\n${stdout}`);
    assert.match(stdout, /6 of 16 \/24s/);
  },
} satisfies Scene;
