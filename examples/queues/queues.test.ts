import {
  GetQueueAttributesCommand,
  ListQueuesCommand,
  SendMessageCommand,
  SetQueueAttributesCommand,
  SQSClient,
} from "@aws-sdk/client-sqs";
import { startWorld, until } from "outboard-k8s/testing";
import { afterAll, expect, test } from "vitest";
import { QUEUES } from "./queues.ts";

const world = await startWorld(["east"]);
afterAll(() => world.stop());

test("a Queue's SQS queue is made, kept in step, and deleted only once that loses nothing", async () => {
  const outboard = await world.deploy({
    controllers: [new URL("./queues.ts", import.meta.url)],
    clusters: [{ name: "east", queues: {} }],
  });
  const sqs = new SQSClient({ ...outboard.stack.aws, useQueueUrlAsEndpoint: false });
  const { kube } = world.clusters.east;
  const metadata = { namespace: "default", name: "orders" };

  await kube.create(QUEUES, { metadata, spec: { visibilityTimeoutSeconds: 90 } });
  const QueueUrl = await until("it has a URL", async () => (await kube.get(QUEUES, metadata))?.status?.url);
  const timeout = async () =>
    (await sqs.send(new GetQueueAttributesCommand({ QueueUrl, AttributeNames: ["All"] }))).Attributes
      ?.VisibilityTimeout;
  expect(await timeout()).toBe("90");

  await sqs.send(new SetQueueAttributesCommand({ QueueUrl, Attributes: { VisibilityTimeout: "5" } }));
  await outboard.sweep();
  expect(await timeout()).toBe("90");

  await sqs.send(new SendMessageCommand({ QueueUrl, MessageBody: "an order" }));
  await kube.delete(QUEUES, metadata);
  await expect
    .poll(() => kube.get(QUEUES, metadata))
    .toMatchObject({ status: { conditions: [{ type: "Ready", status: "False", reason: "QueueNotEmpty" }] } });

  await kube.patch(QUEUES, metadata, { spec: { deleteWithMessages: true } });
  await until("the Queue is gone", async () => !(await kube.get(QUEUES, metadata)));
  expect((await sqs.send(new ListQueuesCommand({ QueueNamePrefix: "k8s-" }))).QueueUrls ?? []).toEqual([]);
  // The function called nothing that its role does not allow.
  expect(outboard.problems).toEqual([]);
});
