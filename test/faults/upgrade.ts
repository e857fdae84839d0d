// Starts a stack on the released bundles, RBAC and credential, and later upgrades it while it runs.
import assert from "node:assert/strict";
import { mkdtempSync } from "node:fs";
import { join } from "node:path";
import { LocalFunction } from "../../infra/local/function.ts";
import { Table } from "../../shared/aws/table.ts";
import { localOwner } from "../../shared/names.ts";
import { pause } from "../../shared/time.ts";
import { importReleased } from "../bench/released.ts";

export class Upgrade {
  #current = new Map();
  #released = [];

  /** For `beforeStart`, with `connect: false`. `given` is the configuration without what the release does not know. */
  async startReleased(world, stack, given) {
    const paths = [
      "shared/config/load",
      "infra/local/template",
      "infra/local/functions",
      "infra/cluster/install",
      "infra/cluster/ownership",
    ];
    const old = Object.assign({}, ...(await Promise.all(paths.map((path) => importReleased(`${path}.ts`)))));
    const config = old.parseConfig(given, "outboard.yaml");
    const template = old.Template.synthesize(config, stack.aws.region, mkdtempSync(join(world.dir, "released-")));
    const shortName = (name) => name.replace("outboard-", "");
    const endpointOf = (name) => stack.functions.get(shortName(name)).spec.environment.AWS_ENDPOINT_URL;
    for (const spec of old.functionSpecs(template, endpointOf, true)) {
      this.#current.set(shortName(spec.name), stack.functions.get(shortName(spec.name)));
      this.#released.push(new LocalFunction(spec, () => {}));
      stack.functions.set(shortName(spec.name), this.#released.at(-1));
    }
    const claimant = { config, owner: localOwner(config.name), table: new Table(config.name, stack.aws) };
    for (const cluster of config.clusters) {
      const { kube, url: server, ca } = world.clusters[cluster.name];
      const uid = await old.takeOwnership(claimant, cluster.name, kube, {});
      await old.install(kube, cluster, config);
      const endpoint = { server, ca, authorization: (await old.issueToken(kube)).authorization };
      stack.secrets.set(
        `outboard/clusters/${cluster.name}/credential`,
        JSON.stringify({ format: 1, state: "connected", uid, endpoint }),
      );
    }
  }

  /** As CloudFormation does it: one function after another, while the old one's invocations run to their end. */
  async deploy({ deployed, random, faults }) {
    for (const [name, current] of [...this.#current].sort(() => random.next() - 0.5)) {
      const { spec } = deployed.stack.functions.get(name);
      // One role serves both versions here, and on AWS the old code has ended before it loses a right.
      current.spec.policy.push(...spec.policy);
      deployed.stack.functions.set(name, current);
      await pause(random.below(3000));
    }
    await faults.startWatcher();
    deployed.tick();
    await pause(10_000);
    // The probes meet the injected faults too, and an operator would try again.
    for (let tries = 1; ; tries++) {
      const { code, stderr } = await deployed.cli("connect");
      if (code === 0) return;
      assert.ok(tries < 8, stderr);
    }
  }

  stop() {
    return Promise.all(this.#released.map((each) => each.kill()));
  }
}
