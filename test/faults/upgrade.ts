// Starts a stack on the released bundles, RBAC and credentials, and later upgrades it while it runs.
import assert from "node:assert/strict";
import { mkdtempSync } from "node:fs";
import { join } from "node:path";
import { LocalFunction } from "../../infra/local/function.ts";
import { localOwner } from "../../infra/local/owner.ts";
import { pause } from "../../shared/time.ts";
import { importReleased } from "../bench/released.ts";

export class Upgrade {
  #current = new Map();
  #released = [];

  /** For `beforeStart`, with `connect: false`. */
  async startReleased(world, stack, given) {
    const paths = [
      "infra/config",
      "infra/local/template",
      "infra/local/functions",
      "infra/cluster/install",
      "infra/cluster/manifests",
      "infra/cluster/ownership",
      "shared/aws/table",
      "shared/fleet/credentials",
    ];
    const old = Object.assign({}, ...(await Promise.all(paths.map((path) => importReleased(`${path}.ts`)))));
    const config = old.parseConfig({ ...given, sharedCredentials: false }, "outboard.yaml");
    const owner = localOwner(config.name);
    const template = old.Template.synthesize(config, stack.aws.region, mkdtempSync(join(world.dir, "released-")));
    const shortName = (name) => name.replace("outboard-", "");
    const gatewayOf = (name) => stack.functions.get(shortName(name)).spec.gateway;
    for (const spec of old.functionSpecs(template, gatewayOf, true)) {
      const environment = { ...spec.environment, OUTBOARD_OWNER: owner };
      this.#current.set(shortName(spec.name), stack.functions.get(shortName(spec.name)));
      this.#released.push(new LocalFunction({ ...spec, environment, gateway: gatewayOf(spec.name) }, () => {}));
      stack.functions.set(shortName(spec.name), this.#released.at(-1));
    }
    const claimant = { config, owner, table: new old.Table(config.name, stack.aws) };
    const credentials = new old.Credentials(config.name, stack.aws, false);
    for (const cluster of config.clusters) {
      const { kube, url: server, ca } = world.clusters[cluster.name];
      const endpoint = { server, ca };
      const installation = old.installationOf(cluster, config);
      const identities = Object.keys(installation.profile.rules);
      const { uid } = await old.takeOwnership(claimant, cluster.name, kube, endpoint, {});
      await old.install(kube, installation);
      const { proofs } = await old.issueTokens(kube, identities, config.tokenLifetime);
      await credentials.write(cluster.name, { state: "connected", uid, endpoint, identities }, proofs);
    }
  }

  /** As CloudFormation does it: one function after another, while the old one's invocations run to their end. */
  async deploy(deployed, random, startWatcher) {
    for (const [name, current] of [...this.#current].sort(() => random.next() - 0.5)) {
      const { spec } = deployed.stack.functions.get(name);
      // One role serves both versions here, and on AWS the old code has ended before it loses a right.
      current.spec.policy.push(...spec.policy);
      deployed.stack.functions.set(name, current);
      await pause(random.below(3000));
    }
    startWatcher();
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
