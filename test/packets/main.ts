// npm run packets. Runs scene.ts in a network and a mount namespace of its own, which have no way out and end with it.
import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { OFFLINE_ENV } from "../../infra/testing/offline.ts";
import { explainingTools } from "../../infra/toolchain/node24.mjs";
import { cacheDir, kubeProxy, networkTools, ToolError } from "../../infra/toolchain/tools.mjs";

const UNSHARE = ["unshare", "--net", "--mount"];
/** The least privileged way comes first. */
const WAYS = {
  "a user namespace": [...UNSHARE, "--user", "--map-root-user"],
  root: UNSHARE,
  "sudo -n": ["sudo", "-n", ...UNSHARE],
};
// `ip netns` keeps its names in /run, so the scene gets an empty one.
const PRIVATE_RUN = ["sh", "-c", 'mount -t tmpfs tmpfs /run && exec "$@"', "sh"];
const TRIAL = [
  "sh",
  "-c",
  "ip netns add trial && ip link add name left type veth peer name right && nft add table ip trial",
];

await explainingTools(async () => {
  // Nothing can be fetched from inside.
  kubeProxy();
  const { KUBEBUILDER_ASSETS = "" } = process.env;
  const settings = { ...OFFLINE_ENV, ...networkTools(), KUBEBUILDER_ASSETS, OUTBOARD_CACHE_DIR: cacheDir() };
  // sudo would drop the environment.
  const env = ["env", ...Object.entries(settings).map(([name, value]) => `${name}=${value}`)];
  const run = ([program, ...args]: string[], command: string[], stdio: "pipe" | "inherit") =>
    spawnSync(program, [...args, ...env, ...PRIVATE_RUN, ...command], { stdio, encoding: "utf8" });

  const refusals = [];
  for (const [name, way] of Object.entries(WAYS)) {
    const trial = run(way, TRIAL, "pipe");
    if (trial.status !== 0) {
      refusals.push(`  ${name}: ${trial.error?.message ?? trial.stderr.trim()}`);
      continue;
    }
    console.log(`Making network namespaces, through ${name}.`);
    process.exitCode = run(way, [process.execPath, join(import.meta.dirname, "scene.ts")], "inherit").status ?? 1;
    // What root has added to the cache would otherwise be in this user's way.
    if (way[0] === "sudo")
      spawnSync("sudo", ["-n", "chown", "-R", `${process.getuid()}:${process.getgid()}`, cacheDir()]);
    return;
  }
  throw new ToolError(
    `this needs Linux network namespaces with veth and nftables, and no way to them works:\n${refusals.join("\n")}`,
  );
});
