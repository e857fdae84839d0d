// npm run soak [-- --seeds 12 --allocations 17000 --jobs 1 | --seed N]: the fault run on real servers.

import { fork } from "node:child_process";
import { once } from "node:events";
import { availableParallelism } from "node:os";
import pMap from "p-map";
import { OFFLINE_ENV } from "../../infra/testing/offline.ts";
import { THRIFTY } from "../support/thrifty.ts";
import { readOptions, Totals } from "./totals.ts";

const { seed, from, seeds, allocations, jobs } = readOptions({
  seed: undefined,
  from: 1,
  seeds: 12,
  allocations: 17_000,
  jobs: Math.ceil(availableParallelism() / 2),
});
const chosen = seed ? [seed] : Array.from({ length: seeds }, (_, i) => from + i);

const totals = new Totals();
const [passed, failed] = [[], []];
const interrupted = new AbortController();
// The seeds that have passed are still counted.
process.once("SIGINT", () => interrupted.abort());
const started = Date.now();

async function run(seed: number) {
  if (interrupted.signal.aborted) return;
  // A seed runs for long enough that V8's best code pays.
  const execArgv = THRIFTY.execArgv.filter((flag) => flag !== "--no-turbofan");
  const options = { execArgv, env: { ...process.env, ...OFFLINE_ENV, ...THRIFTY.env } };
  const child = fork(new URL("./seed.ts", import.meta.url), [seed, allocations].map(String), options);
  child.on("message", (counts) => totals.add(counts));
  interrupted.signal.addEventListener("abort", () => child.kill());
  const [code] = await once(child, "close");
  if (code === 0) passed.push(seed);
  else if (!interrupted.signal.aborted) failed.push(seed);
}

await pMap(chosen, run, { concurrency: jobs });
const minutes = Math.round((Date.now() - started) / 60_000);
console.log(`\n${passed.length} of ${chosen.length} seeds passed, in ${minutes} minutes. In those:`);
totals.print();
if (failed.length > 0) console.error(`\nThese seeds failed: ${failed.join(", ")}`);
process.exitCode = passed.length === chosen.length ? 0 : 1;
