// One seed of the soak, in a process and a world of its own. It sends its counts to its parent.
import { writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { World } from "../../infra/testing/world.ts";
import { CLUSTERS, planOf } from "./plan.ts";
import { realRun, serverFlags } from "./real.ts";

const [seed, wanted] = process.argv.slice(2).map(Number);
const started = Date.now();
const report = (news) => console.log(`seed ${seed}, ${Math.round((Date.now() - started) / 1000)} s: ${news}`);

const world = await new World().start(CLUSTERS, serverFlags(planOf(seed, wanted)));
try {
  const counts = await realRun(world, seed, wanted, { report });
  report(`no violation in ${counts.allocations} allocations`);
  await new Promise((resolve) => process.send(counts, resolve));
} catch (error) {
  console.error(error.message);
  const log = join(tmpdir(), `outboard-soak-${process.pid}.jsonl`);
  writeFileSync(log, (world.deployments.at(-1)?.logs ?? []).map((line) => `${JSON.stringify(line)}\n`).join(""));
  console.error(`The functions' logs are in ${log}.`);
  process.exitCode = 1;
} finally {
  await world.stop();
  process.exit();
}
