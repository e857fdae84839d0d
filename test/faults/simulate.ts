// npm run simulate -- [--seed 1] [--seeds 1] [--allocations 300] [--days N]
import { hash } from "node:crypto";
import { simulatedRun } from "./simulated.ts";
import { readOptions, Totals } from "./totals.ts";

const { seed: first, seeds, allocations, days } = readOptions({ seed: 1, seeds: 1, allocations: 300, days: undefined });
const [totals, traces, failed] = [new Totals(), [], []];

for (let seed = first; seed < first + seeds; seed++) {
  try {
    const result = await simulatedRun(seed, allocations, { days });
    totals.add(result);
    traces.push(result.trace);
    const minutes = Math.round(result.virtualMs / 60_000);
    console.log(
      `seed ${seed} passed: ${result.allocations} allocations in ${minutes} virtual minutes, ${result.trace}`,
    );
  } catch (error) {
    console.log(`${error.trace ? error.message : error.stack}\n`);
    traces.push(error.trace);
    failed.push(seed);
  }
}

if (failed.length < seeds) totals.print();
console.log(failed.length > 0 ? `\nThese seeds failed: ${failed.join(", ")}` : "\nNo seed failed.");
// The standard output is the same on every run.
const { user, system } = process.cpuUsage();
console.error(`${totals.allocations} allocations were checked in ${((user + system) / 1e6).toFixed(1)} s of CPU.`);
console.log(`trace ${seeds === 1 ? traces[0] : hash("sha256", traces.join()).slice(0, 32)}`);
process.exitCode = failed.length > 0 ? 1 : 0;
