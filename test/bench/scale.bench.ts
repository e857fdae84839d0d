// The watcher's list and each sweep over 500 and 5,000 Nodes, each in a process of its own so that memory can be read.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { entriesOf } from "../../functions/node-cache/entry.ts";
import { until } from "../../infra/testing/wait.ts";
import { World } from "../../infra/testing/world.ts";
import { LEASE_KEY } from "../../shared/fleet/lease.ts";
import { kebab } from "../../shared/names.ts";
import { envelope, HINT, SWEEP, toHints } from "../../shared/runtime/hint.ts";
import { converged } from "../support/ipam.ts";
import { addLargeNodes, withEc2 } from "./large-nodes.ts";
import type { Figure } from "./stats.ts";

const SIZES = [500, 5000];
/** Lambda gives a whole vCPU at this much memory, and a share of one below. */
const MB_PER_VCPU = 1769;

// getrusage's peak would be the parent's, which a child inherits.
const RUNTIME = `
const peak = () => parseInt(require("fs").readFileSync("/proc/self/status", "utf8").split("VmHWM:")[1]);
const report = () => { console.error(JSON.stringify({ ...process.resourceUsage(), maxRSS: peak(), seconds: process.uptime() })); process.exit(); };
process.on("SIGTERM", report);
const deadline = Date.now() + 1000 * process.argv[2];
require(process.env.LAMBDA_TASK_ROOT + "/index.cjs")
  .handler(JSON.parse(process.argv[1]), { getRemainingTimeInMillis: () => deadline - Date.now() }).then(report);`;

async function coldInvocation({ spec }, event, { env = {}, finished = undefined } = {}) {
  const { memorySize, timeoutSeconds, environment, dir } = spec;
  const heap = [
    `--max-old-space-size=${Math.floor(memorySize * 0.9)}`,
    `--max-semi-space-size=${Math.floor(memorySize * 0.05)}`,
  ];
  const child = spawn(process.execPath, [...heap, "-e", RUNTIME, JSON.stringify(event), String(timeoutSeconds)], {
    env: { ...environment, LAMBDA_TASK_ROOT: dir, ...env },
    stdio: ["ignore", "ignore", "pipe"],
  });
  const [output] = await Promise.all([text(child.stderr), once(child, "exit"), finished?.().then(() => child.kill())]);
  // A warning before the report means that the work did not finish, and fails here.
  const { maxRSS, userCPUTime, systemCPUTime, seconds } = JSON.parse(output);
  const cpu = (userCPUTime + systemCPUTime) / 1e6;
  return {
    megabytes: maxRSS / 1024,
    seconds: seconds + cpu * (MB_PER_VCPU / memorySize - 1),
    memorySize,
    timeoutSeconds,
  };
}

export default async function (): Promise<Figure[]> {
  const world = await new World().start(["east"]);
  try {
    const { east } = world.clusters;
    const controllers = { podCidrs: { network: "prod", clusterCidrs: "10.0.0.0/8" }, cloudNodes: {}, nodeCache: {} };
    const results: Record<string, object[]> = {};
    let bytes;
    for (const [i, size] of SIZES.entries()) {
      await world.deployments.at(-1)?.stop();
      [bytes] = await addLargeNodes(east, SIZES[i - 1] ?? 0, size);
      const deployed = await world.deploy(
        { clusters: [{ name: "east", ...controllers }] },
        { direct: true, intercept: withEc2 },
      );
      const { functions } = deployed.stack;
      const isCached = async () => (await deployed.table.query(entriesOf("east"))).length === size;
      await until("every Node is cached", isCached, { everyMs: 5000, timeoutMs: 600_000 });
      await deployed.idle(3000);
      await converged(deployed.table, "prod", [east]);

      const keep = (name, result) => {
        results[name] = [...(results[name] ?? []), result];
      };
      for (const name of Object.keys(controllers)) {
        const Records = [{ messageId: "1", body: JSON.stringify(envelope(HINT, toHints(name, "east", [SWEEP])[0])) }];
        keep(`${name} sweep`, await coldInvocation(functions.get(kebab(name)), { Records }));
      }
      await functions.get("watcher").kill();
      deployed.deliver = () => {};
      const isWatching = async () => {
        const { revision, clusters } = await deployed.table.get(LEASE_KEY);
        return revision === "measured" && clusters.east?.state === "watched";
      };
      const options = {
        env: { OUTBOARD_REVISION: "measured" },
        finished: () => until("it watches", isWatching, { everyMs: 200 }),
      };
      keep("watcher start", await coldInvocation(functions.get("watcher"), {}, options));
    }
    return [
      { measure: "Size of a Node", value: bytes / 1000, unit: "KB" },
      ...Object.entries(results).flatMap(([name, [small, large]]) => [
        { measure: `${name}: time, 500 Nodes`, value: small.seconds, unit: "s" },
        {
          measure: `${name}: time, 5,000 Nodes`,
          value: large.seconds,
          unit: "s",
          atMost: Math.min(large.timeoutSeconds / 2, Math.floor(10 * small.seconds)),
        },
        { measure: `${name}: memory, 500 Nodes`, value: small.megabytes, unit: "MB" },
        { measure: `${name}: memory, 5,000 Nodes`, value: large.megabytes, unit: "MB", atMost: large.memorySize / 2 },
      ]),
    ];
  } finally {
    await world.stop();
  }
}
