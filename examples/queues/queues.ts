// Keeps an SQS queue for each Queue object. No AWS credential is in any cluster: the function's role has the rights.
import {
  CreateQueueCommand,
  DeleteQueueCommand,
  GetQueueAttributesCommand,
  GetQueueUrlCommand,
  SetQueueAttributesCommand,
  SQSClient,
} from "@aws-sdk/client-sqs";
import {
  again,
  type Context,
  customResource,
  defineController,
  type KubeObject,
  ReconcileError,
} from "outboard-k8s/controller";
import * as z from "zod";

export const QUEUES = customResource({
  apiVersion: "example.com/v1",
  kind: "Queue",
  plural: "queues",
  spec: z.object({
    visibilityTimeoutSeconds: z.int().min(0).max(43_200).default(30),
    deleteWithMessages: z.boolean().default(false).describe("Lets the queue be deleted though it has messages."),
  }),
  status: z.object({ url: z.string(), arn: z.string() }),
  printerColumns: [{ name: "URL", jsonPath: ".status.url" }],
});

const PREFIX = "k8s-";

/** The UID in the name proves whose queue it is, in any cluster, even if the status was never written. */
const nameOf = ({ metadata }: KubeObject) =>
  `${PREFIX}${metadata.name.replaceAll(".", "-").slice(0, 39)}-${metadata.uid}`;

async function find({ aws }: Context, QueueName: string) {
  try {
    const { QueueUrl } = await aws(SQSClient).send(new GetQueueUrlCommand({ QueueName }));
    const { Attributes = {} } = await aws(SQSClient).send(
      new GetQueueAttributesCommand({ QueueUrl, AttributeNames: ["All"] }),
    );
    return { QueueUrl, Attributes };
  } catch (error) {
    if (error instanceof Error && error.name === "QueueDoesNotExist") return undefined;
    throw error;
  }
}

export default defineController({
  name: "queues",
  for: QUEUES,
  iam: ({ arn }) => [
    {
      actions: [
        "sqs:CreateQueue",
        "sqs:DeleteQueue",
        "sqs:GetQueueUrl",
        "sqs:GetQueueAttributes",
        "sqs:SetQueueAttributes",
      ],
      resources: [arn("sqs", `${PREFIX}*`)],
      whyWildcard: "The queues' names are not known in advance.",
    },
  ],

  async reconcile(queue, context) {
    const sqs = context.aws(SQSClient);
    const Attributes = { VisibilityTimeout: String(queue.spec.visibilityTimeoutSeconds) };
    const found = await find(context, nameOf(queue));
    if (!found) {
      await sqs.send(new CreateQueueCommand({ QueueName: nameOf(queue), Attributes }));
      // SQS needs a second before a new queue can be used.
      return again(1, new ReconcileError("the queue is being created", { reason: "Creating" }));
    }
    if (found.Attributes.VisibilityTimeout !== Attributes.VisibilityTimeout) {
      await sqs.send(new SetQueueAttributesCommand({ QueueUrl: found.QueueUrl, Attributes }));
    }
    return context.setStatus({ url: found.QueueUrl, arn: found.Attributes.QueueArn });
  },

  async finalize(queue, context) {
    const found = await find(context, nameOf(queue));
    if (!found) return;
    const {
      ApproximateNumberOfMessages: waiting,
      ApproximateNumberOfMessagesNotVisible: running,
      ApproximateNumberOfMessagesDelayed: delayed,
    } = found.Attributes;
    if ([waiting, running, delayed].some((count) => Number(count) > 0) && !queue.spec.deleteWithMessages) {
      const fix = "let its consumers finish, or set spec.deleteWithMessages";
      return again(60, new ReconcileError("the queue still has messages", { reason: "QueueNotEmpty", fix }));
    }
    await context.aws(SQSClient).send(new DeleteQueueCommand({ QueueUrl: found.QueueUrl }));
  },
});
