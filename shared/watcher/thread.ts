// The watches of one custom controller, inside its own thread of the watcher.
import { parentPort, workerData } from "node:worker_threads";
import { Deployment } from "../fleet/deployment.ts";
import type { Controller } from "../sdk/definition.ts";
import { flushMetrics } from "../telemetry/metrics.ts";
import { FleetWatch } from "./fleet-watch.ts";

/** Each report also shows that the thread is not stuck. */
const REPORT_MS = 2000;

export async function watchInThread(controller: Controller): Promise<void> {
  const deployment = new Deployment();
  await deployment.refresh();
  const stop = new AbortController();
  const fleet = new FleetWatch(deployment, [controller], workerData, stop.signal);
  const report = () => {
    flushMetrics(deployment.config.name);
    parentPort?.postMessage(fleet.progress);
  };
  parentPort?.once("message", () => stop.abort());
  setInterval(report, REPORT_MS);
  await fleet.run(report);
  report();
  process.exit();
}
