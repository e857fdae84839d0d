// npm run demo [-- --keep] [SCENE...]. Each file in scenes/ exports a default Scene.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { constants } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { OFFLINE_ENV } from "../../infra/testing/offline.ts";
import { World } from "../../infra/testing/world.ts";
import { kubernetesTool } from "../../infra/toolchain/tools.mjs";
import type { Scene } from "./scene.ts";

Object.assign(process.env, OFFLINE_ENV);
const { values, positionals } = parseArgs({ allowPositionals: true, options: { keep: { type: "boolean" } } });
const files = readdirSync(join(import.meta.dirname, "scenes"));
const chosen = positionals.length > 0 ? positionals.map((name) => `${name}.ts`) : files;
const scenes: Scene[] = await Promise.all(chosen.map(async (file) => (await import(`./scenes/${file}`)).default));
scenes.sort((a, b) => a.order - b.order);

const world = new World();
const deferred = [() => world.stop()];
let ending = false;
async function end(code: number, error?: unknown) {
  if (ending) return;
  ending = true;
  if (error) console.error(error);
  for (const stop of deferred.toReversed()) await stop();
  process.exit(code);
}
for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => end(128 + constants.signals[name]));

try {
  console.log("Starting three Kubernetes API servers, DynamoDB Local and the synthesized stack...");
  await world.start(["east", "west", "north"]);
  const config = { sweepInterval: "5m", clusters: [{ name: "east" }, { name: "west" }] };
  const options = { direct: true };
  await Promise.all(scenes.map((scene) => scene.prepare({ world, config, options, defer: (f) => deferred.push(f) })));
  const deployed = await world.deploy(config, options);
  for (const scene of scenes) {
    console.log(`\n== ${scene.title}`);
    await scene.play({ world, deployed, say: (text) => console.log(text.trimEnd()) });
  }
  assert.deepEqual(deployed.problems, []);
  console.log(`\nEverything shown was checked, in ${Math.round(process.uptime())} s.`);
  if (values.keep) {
    const kubectl = `${kubernetesTool("kubectl")} --kubeconfig ${world.clusters.east.kubeconfig}`;
    console.log(`Still running, until Ctrl-C. Try:
  echo '{"apiVersion":"v1","kind":"Node","metadata":{"name":"mine"}}' | ${kubectl} create -f -
  ${kubectl} get nodes -o custom-columns=NAME:.metadata.name,CIDRS:.spec.podCIDRs
  npm run outboard -- cidrs --local --config ${deployed.file}`);
  } else await end(0);
} catch (error) {
  await end(1, error);
}
