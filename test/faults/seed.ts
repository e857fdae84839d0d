// One seed of the soak, in a process and a world of its own. It sends its counts to its parent.
import { writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { World } from "../../infra/testing/world.ts";
import { startEc2 } from "../support/ec2.ts";
import { CLUSTERS, faultRun, serverFlags } from "./run.ts";

const [seed, wanted] = process.argv.slice(2).map(Number);
const started = Date.now();
const report = (news) => console.log(`seed ${seed}, ${Math.round((Date.now() - started) / 1000)} s: ${news}`);

const [world, ec2] = await Promise.all([new World().start(CLUSTERS, serverFlags(seed, wanted)), startEc2()]);
try {
  const { allocations, ...counts } = await faultRun(world, ec2, seed, wanted, report);
  report(`converged after ${allocations} allocations, with no violation`);
  await new Promise((resolve) => process.send(counts, resolve));
} catch (error) {
  console.error(error.message);
  const log = join(tmpdir(), `outboard-soak-${process.pid}.jsonl`);
  writeFileSync(log, (world.deployments.at(-1)?.logs ?? []).map((line) => `${JSON.stringify(line)}\n`).join(""));
  console.error(`The functions' logs are in ${log}.`);
  process.exitCode = 1;
} finally {
  await Promise.all([world.stop(), ec2.close()]);
  process.exit();
}
