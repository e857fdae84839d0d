// The simulation's queues and the SQS emulator of the local stack get the same calls, and must give the same answers.
import { beforeEach, describe, expect, test } from "vitest";
import { Queues as Emulator } from "../../infra/local/queues.ts";
import { Queues } from "../../infra/testing/simulation/aws/queues.ts";
import { Scheduler } from "../../infra/testing/simulation/scheduler.ts";
import { pause } from "../../shared/time.ts";

const [VISIBILITY_SECONDS, MAX_RECEIVES] = [1, 2];

function model() {
  const scheduler = new Scheduler(1);
  const queues = new Queues(scheduler);
  const redrive = { queue: queues.create("dead"), maxReceives: MAX_RECEIVES };
  Object.assign(queues.create("work"), { visibilityMs: 1000 * VISIBILITY_SECONDS, redrive });
  return {
    send: async (Entries) => queues.operations.SendMessageBatch({ QueueUrl: "/work", Entries }),
    receive: async (name, most = 10) =>
      queues.all
        .get(name)
        .receive(most)
        .map(({ id, body, receives }) => ({ handle: id, body, receives })),
    delete: async ({ handle }) => queues.all.get("work").delete(handle),
    wait: (ms) => scheduler.drive(new Promise((resolve) => scheduler.after(ms, resolve))),
  };
}

async function emulator() {
  const queues = new Emulator("us-east-1");
  await queues.create({ all: () => [] });
  const deadLetterTargetArn = "arn:aws:sqs:us-east-1:000000000000:dead";
  const RedrivePolicy = JSON.stringify({ deadLetterTargetArn, maxReceiveCount: MAX_RECEIVES });
  const Attributes = { VisibilityTimeout: `${VISIBILITY_SECONDS}`, RedrivePolicy };
  await queues.call("dead", "CreateQueue", { QueueName: "dead" });
  await queues.call("work", "CreateQueue", { QueueName: "work", Attributes });
  return {
    send: (Entries) => queues.call("work", "SendMessageBatch", { Entries }),
    async receive(name, MaxNumberOfMessages = 10) {
      const input = { MaxNumberOfMessages, MessageSystemAttributeNames: ["All"] };
      const { Messages = [] } = await queues.call(name, "ReceiveMessage", input);
      return Messages.map(({ ReceiptHandle: handle, Body: body, Attributes }) => {
        return { handle, body, receives: Number(Attributes.ApproximateReceiveCount) };
      });
    },
    delete: ({ handle }) => queues.call("work", "DeleteMessage", { ReceiptHandle: handle }),
    wait: pause,
  };
}

describe.each([
  ["the model", model],
  ["the emulator", emulator],
])("%s", (_, start) => {
  let sqs;
  beforeEach(async () => {
    sqs = await start();
  });
  const entries = (bodies, more = {}) => [...bodies].map((MessageBody, i) => ({ Id: `${i}`, MessageBody, ...more }));
  const bodiesIn = async (name, most = 10) => (await sqs.receive(name, most)).map(({ body }) => body).sort();

  test("a batch is acknowledged by id, and received no more than is asked for", async () => {
    expect((await sqs.send(entries("abc"))).Successful.map(({ Id }) => Id)).toEqual(["0", "1", "2"]);
    const first = await bodiesIn("work", 2);
    expect([first.length, new Set([...first, ...(await bodiesIn("work"))])]).toEqual([2, new Set("abc")]);
  });

  test("a batch holds one to ten messages, and 1 MiB", async () => {
    for (const bodies of ["", "abcdefghijk", ["x".repeat(600_000), "x".repeat(600_000)]])
      await expect(sqs.send(entries(bodies))).rejects.toThrow();
    expect(await bodiesIn("work")).toEqual([]);
  });

  test("a delayed message is received only after its delay", async () => {
    await Promise.all([sqs.send(entries("a", { DelaySeconds: 1 })), sqs.send(entries("b", { DelaySeconds: 900 }))]);
    await sqs.wait(1100);
    expect(await bodiesIn("work")).toEqual(["a"]);
  });

  test("a message that is not deleted comes back, counted, and is dead-lettered in the end", async () => {
    await sqs.send(entries("ab"));
    await sqs.delete((await sqs.receive("work")).find(({ body }) => body === "a"));
    await sqs.wait(1100);
    expect(await sqs.receive("work")).toMatchObject([{ body: "b", receives: 2 }]);
    await sqs.wait(1100);
    expect([await bodiesIn("work"), await bodiesIn("dead")]).toEqual([[], ["b"]]);
  });
});
