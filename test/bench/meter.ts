// Counts what AWS would bill for the calls that functions make.
import type { Deployed } from "../../infra/testing/deployed.ts";

/** DynamoDB's measure of an attribute value, erring high. */
function sizeOf(value): number {
  const [[type, inner]] = Object.entries(value);
  if (type === "M") return 3 + itemSize(inner);
  if (type === "L") return 3 + inner.reduce((sum, each) => sum + 1 + sizeOf(each), 0);
  return Buffer.byteLength(String(inner));
}

export const itemSize = (item = {}) =>
  Object.entries(item).reduce((sum, [name, value]) => sum + name.length + 1 + sizeOf(value), 0);
const sum = (values: number[]) => values.reduce((total, each) => total + each, 0);
const units = (bytes: number, per: number) => Math.max(1, Math.ceil(bytes / per));
const writeUnitsOf = (item) => units(itemSize(item), 1024);

/** Failed conditions and cancelled transactions are charged like any other. */
function writeUnits({ operation, input }): number {
  if (operation === "TransactWriteItems") return 2 * sum(input.TransactItems.map(({ Put }) => writeUnitsOf(Put?.Item)));
  return operation === "PutItem" || operation === "DeleteItem" ? writeUnitsOf(input.Item) : 0;
}

function readUnits({ operation, input }, body: string): number {
  if (operation === "BatchGetItem") return Object.values(input.RequestItems)[0].Keys.length;
  if (operation !== "GetItem" && operation !== "Query") return 0;
  const { Item, Items = [Item] } = JSON.parse(body);
  return units(sum(Items.map(itemSize)), 4096);
}

/** What the reconcilers use while `work` runs, and what the watcher publishes. */
export async function meter(deployed: Deployed, work: () => Promise<unknown>) {
  const used = { writeUnits: 0, readUnits: 0, events: 0, sqsRequests: 0, invocations: 0, gbSeconds: 0, logBytes: 0 };
  const reconcilers = [...deployed.stack.functions].filter(([name]) => name !== "watcher").map(([, each]) => each);
  const addFunctions = (sign: number) => {
    used.invocations += sign * sum(reconcilers.map(({ invocations }) => invocations));
    used.gbSeconds += sign * sum(reconcilers.map(({ busyMs, spec }) => (busyMs / 1000) * (spec.memorySize / 1024)));
    used.logBytes += sign * deployed.logBytes;
  };
  const { intercept = (call, forward) => forward(call) } = deployed;
  deployed.intercept = async (call, forward) => {
    const reply = await intercept(call, forward);
    if (call.operation === "PutEvents") used.events += call.input.Entries.length;
    if (call.service === "sqs") used.sqsRequests++;
    if (call.service === "dynamodb" && call.caller !== "watcher") {
      used.writeUnits += writeUnits(call);
      used.readUnits += readUnits(call, reply.body);
    }
    return reply;
  };
  addFunctions(-1);
  await work();
  addFunctions(1);
  deployed.intercept = intercept;
  // Each event is sent to a queue, each invocation receives and deletes, and Lambda logs three lines of its own.
  return {
    ...used,
    sqsRequests: used.sqsRequests + used.events + 2 * used.invocations,
    logBytes: used.logBytes + 350 * used.invocations,
  };
}
