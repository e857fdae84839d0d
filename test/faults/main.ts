// npm run soak [-- --seeds 20 --allocations 10000 | --seed N]. `npm run sabotage` shows that its checks can fail.
import { writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { OFFLINE_ENV } from "../../infra/testing/offline.ts";
import { World } from "../../infra/testing/world.ts";
import { table } from "../../shared/terminal.ts";
import { startEc2 } from "../support/ec2.ts";
import { CLUSTERS, faultRun } from "./run.ts";

Object.assign(process.env, OFFLINE_ENV);
const number = (fallback) => ({ type: "string", default: fallback });
const { values } = parseArgs({
  options: { seed: number(undefined), from: number("1"), seeds: number("20"), allocations: number("10000") },
});
const seeds = values.seed
  ? [Number(values.seed)]
  : Array.from({ length: Number(values.seeds) }, (_, i) => Number(values.from) + i);

const [world, ec2] = await Promise.all([new World().start(CLUSTERS), startEc2()]);
const totals = { chances: {}, faults: {} };
try {
  for (const seed of seeds) {
    const started = Date.now();
    const { allocations, ...counts } = await faultRun(world, ec2, seed, Number(values.allocations));
    console.log(
      `seed ${seed}: ${allocations} allocations, no violation, ${Math.round((Date.now() - started) / 1000)} s`,
    );
    for (const [kind, total] of Object.entries(totals)) {
      for (const [name, count] of Object.entries(counts[kind])) total[name] = (total[name] ?? 0) + count;
    }
    await world.reset();
  }
  console.log(`\n${table(["CLAIM: WHAT COULD HAVE BROKEN IT", "CHANCES"], Object.entries(totals.chances).sort())}`);
  console.log(`\n${table(["FAULT", "TIMES"], Object.entries(totals.faults).sort())}`);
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
