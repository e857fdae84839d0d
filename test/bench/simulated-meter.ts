// Counts what AWS would bill for a stretch of the simulation, and applies list prices.
import { sizeOf } from "../../infra/testing/simulation/aws/table.ts";
import { MB_PER_VCPU } from "./lambda-process.ts";

/** us-east-1, in dollars, before free tiers. */
export const PRICES = {
  writeUnits: 0.625e-6,
  readUnits: 0.125e-6,
  events: 1e-6,
  sqsRequests: 0.4e-6,
  invocations: 0.2e-6,
  gbSeconds: 0.0000133334,
  logBytes: 0.53e-9,
  decryptions: 3e-6,
};

export const sum = (values: number[]) => values.reduce((total, each) => total + each, 0);
export const priceOf = (used) => sum(Object.entries(used).map(([name, amount]) => amount * PRICES[name]));

const units = (bytes: number, per: number) => Math.max(1, Math.ceil(bytes / per));
const writeUnitsOf = (item = {}) => units(sizeOf(item), 1024);
const readUnitsOf = (items) => units(sum(items.map((item = {}) => sizeOf(item))), 4096);
/** Lambda's own three lines for an invocation, the fields that the logger adds to a line, and a line with one metric. */
const LOG_BYTES = { invocation: 350, line: 400, metric: 300 };

/** Failed conditions are charged like any other call, so `output` may be empty. */
function usedBy({ service, operation, input }, output) {
  if (service === "sqs") return { sqsRequests: 1 };
  if (operation === "GetParameters") return { decryptions: output.Parameters?.length ?? 0 };
  if (operation === "PutItem" || operation === "DeleteItem") return { writeUnits: writeUnitsOf(input.Item) };
  if (operation === "GetItem" || operation === "Query")
    return { readUnits: readUnitsOf(output.Items ?? [output.Item]) };
  if (operation === "BatchGetItem") return { readUnits: Object.values(input.RequestItems)[0].Keys.length };
  if (operation === "TransactWriteItems")
    return { writeUnits: 2 * sum(input.TransactItems.map(({ Put }) => writeUnitsOf(Put?.Item))) };
  if (operation !== "PutEvents") return {};
  // Each hint is sent on to a queue.
  const hints = input.Entries.filter(({ DetailType }) => DetailType === "Hint");
  return { events: input.Entries.length, sqsRequests: hints.length };
}

/**
 * What the controllers and the watcher use while `work` runs, apart from the watcher's time. A controller's time is
 * its simulated waiting, plus all the CPU that this process uses meanwhile, which includes that of the models.
 */
export async function meterSimulation(sim, work: () => Promise<unknown>) {
  const used = { controllers: {}, watcher: {} };
  const add = (name: string, amounts) => {
    const own = used[name === "watcher" ? name : "controllers"];
    for (const [key, amount] of Object.entries(amounts)) own[key] = (own[key] ?? 0) + amount;
  };
  sim.intercept = async (call, forward) => {
    let output = {};
    try {
      output = await forward(call);
      return output;
    } finally {
      add(call.caller, usedBy(call, output));
    }
  };
  let [busy, cpu] = [0, process.threadCpuUsage()];
  for (const [name, lambda] of sim.functions) {
    const invoke = lambda.invoke.bind(lambda);
    lambda.invoke = async (event) => {
      add(name, { invocations: 1, logBytes: LOG_BYTES.invocation });
      if (name === "watcher") return invoke(event);
      const began = sim.now;
      if (busy++ === 0) cpu = process.threadCpuUsage();
      const outcome = await invoke(event);
      const cpuSeconds = --busy === 0 ? sum(Object.values(process.threadCpuUsage(cpu))) / 1e6 : 0;
      const mbSeconds = ((sim.now - began) / 1000) * lambda.memorySize + cpuSeconds * MB_PER_VCPU;
      // Each invocation receives and deletes its messages.
      add(name, { gbSeconds: mbSeconds / 1024, sqsRequests: 2 });
      return outcome;
    };
  }
  const clusters = Object.values(sim.clusters);
  for (const list of [sim.logs, sim.telemetry.samples, ...clusters.map(({ calls }) => calls)]) list.length = 0;
  await work();
  sim.intercept = undefined;
  for (const lambda of sim.functions.values()) delete lambda.invoke;
  for (const line of sim.logs) add(line.function, { logBytes: LOG_BYTES.line + JSON.stringify(line).length });
  add("controllers", { logBytes: LOG_BYTES.metric * sim.telemetry.samples.length });
  if (sim.problems.length > 0) throw new Error(sim.problems[0]);
  return { ...used, requests: clusters.flatMap(({ calls }) => calls) };
}
