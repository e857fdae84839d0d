import assert from "node:assert/strict";
import { addNode, join, overlapping, readLedger } from "../../support/ipam.ts";
import type { Scene } from "../scene.ts";

const BROUGHT = ["10.244.15.0/24", "fd00:10:0:ff::/64"];

export default {
  title: "A third cluster joins by its label, with no deployment",
  order: 90,

  prepare({ config }) {
    const podCidrs = { clusterCidrs: ["10.244.0.0/20", "fd00:10::/56"], network: "prod" };
    config.groups = [{ name: "prod", selector: "env=prod", podCidrs }];
  },

  async play({ world, deployed, say }) {
    const { north } = world.clusters;
    await addNode(north, "north-0", { cidrs: BROUGHT });
    const args = ["connect", "--cluster", "north", "--kubeconfig", north.kubeconfig, "--label", "env=prod"];
    const connected = await deployed.cli(...args);
    assert.equal(connected.code, 0, connected.stderr);
    say(`$ outboard connect --cluster north --kubeconfig north.yaml --label env=prod\n${connected.stdout}`);

    say(
      `\nIts Node north-0 keeps ${BROUGHT.join(" and ")}, and a new Node gets ${(await join(north, "north-1")).join(" and ")}.`,
    );
    const { claims } = await readLedger(deployed.table, "prod");
    assert.equal(claims.filter(({ cluster }) => cluster === "north").length, 2);
    assert.deepEqual(overlapping(claims.flatMap(({ cidrs }) => cidrs)), []);
    const { stdout } = await deployed.cli("label");
    assert.match(stdout, /north +env=prod +command +prod/);
    say(`\n$ outboard label\n${stdout}`);
  },
} satisfies Scene;
