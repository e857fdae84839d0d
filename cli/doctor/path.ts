// Sends a probe along the way that every hint takes: the bus, a rule, a queue, a function and the table.
import { Bus } from "../../shared/aws/bus.ts";
import { remove } from "../../shared/aws/item.ts";
import { type EchoAnswer, echoDetail, echoKey } from "../../shared/engine/echo.ts";
import { HINT } from "../../shared/engine/hint.ts";
import { randomId } from "../../shared/ids.ts";
import { plural } from "../../shared/text.ts";
import { pause } from "../../shared/time.ts";
import { Queues } from "../queues.ts";
import type { Target } from "../target.ts";
import type { Checkup } from "./checkup.ts";

const POLL_MS = 100;

export async function checkPath(
  target: Target,
  { findings, verified }: Checkup,
  timeoutSeconds: number,
): Promise<void> {
  const { table, names, aws, description } = target;
  const id = randomId();
  const bus = new Bus(names.bus, aws);
  await bus.check();
  const sent = Date.now();
  await bus.publish(
    HINT,
    description.controllers.map((name) => echoDetail(name, { id })),
  );

  const waiting = new Set(description.controllers);
  while (waiting.size > 0 && Date.now() - sent < timeoutSeconds * 1000) {
    await pause(POLL_MS);
    const asked = [...waiting];
    const answers = await table.getMany<EchoAnswer>(asked.map((name) => echoKey(name, id)));
    const ms = Date.now() - sent;
    for (const [i, name] of asked.entries()) {
      const answer = answers[i];
      if (!answer) continue;
      waiting.delete(name);
      if (answer.requeueError) {
        const problem = `${name} gets hints, but cannot send to its own queue, and so never retries: ${answer.requeueError}`;
        findings.push({
          check: "path",
          problem,
          fix: "in a VPC, give it a way to SQS; with a key, let its role use that",
        });
      } else
        verified.push({ check: "path", detail: `${name}: bus, queue, function, requeue and table in ${ms} ms`, ms });
    }
    await Promise.all(answers.map((answer) => answer && table.tryWrite(remove(answer))));
  }

  for (const queue of waiting.size > 0 ? await new Queues(target).depths() : []) {
    if (!waiting.has(queue.controller)) continue;
    const problem = `a probe sent over the bus to ${queue.controller} was not answered within ${timeoutSeconds} s`;
    findings.push({ check: "path", problem, fix: fixFor(queue) });
  }
}

function fixFor({ controller, waiting, running, dead }: Awaited<ReturnType<Queues["depths"]>>[number]): string {
  const log = `outboard logs --controller ${controller}`;
  if (waiting > 0)
    return `its queue holds ${plural(waiting, "message")}; look for throttles on the dashboard, and at its event source mapping`;
  if (running > 0)
    return `its function takes messages and does not finish them; see ${log}, and in a VPC its way to DynamoDB`;
  if (dead > 0) return "EventBridge may have been refused by the queue or its key; see outboard redrive --show";
  return `its queue is empty; check that its rule on the bus is enabled and that the key's policy admits EventBridge, and see ${log}`;
}
