// npm run soak [-- --seeds 20 --allocations 2500 | --seed N]
import { parseArgs } from "node:util";
import { OFFLINE_ENV } from "../../infra/testing/offline.ts";
import { World } from "../../infra/testing/world.ts";
import { table } from "../../shared/terminal.ts";
import { startEc2 } from "../support/ec2.ts";
import { CLUSTERS, faultRun } from "./run.ts";

Object.assign(process.env, OFFLINE_ENV);
const number = (fallback) => ({ type: "string", default: fallback });
const { values } = parseArgs({
  options: { seed: number(undefined), from: number("1"), seeds: number("20"), allocations: number("2500") },
});
const seeds = values.seed
  ? [Number(values.seed)]
  : Array.from({ length: Number(values.seeds) }, (_, i) => Number(values.from) + i);

const [world, ec2] = await Promise.all([new World().start(CLUSTERS), startEc2()]);
const totals = {};
try {
  for (const seed of seeds) {
    const started = Date.now();
    const { allocations, faults } = await faultRun(world, ec2, seed, Number(values.allocations));
    console.log(
      `seed ${seed}: ${allocations} allocations, no violation, ${Math.round((Date.now() - started) / 1000)} s`,
    );
    for (const [name, count] of Object.entries({ allocations, ...faults })) totals[name] = (totals[name] ?? 0) + count;
    await world.reset();
  }
  console.log(table(["IN ALL", "COUNT"], Object.entries(totals).sort()));
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  await Promise.all([world.stop(), ec2.close()]);
  process.exit();
}
