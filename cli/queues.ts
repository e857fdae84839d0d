// The controllers' queues, as the operating commands use them.

import * as sqs from "@aws-sdk/client-sqs";
import { withDeadlines } from "../shared/aws/client.ts";
import { clusterNamed } from "../shared/config/lookup.ts";
import { envelope, HINT, MESSAGE_FORMAT, TICK, toHints } from "../shared/engine/hint.ts";
import { UsageError } from "../shared/errors.ts";
import type { Scope } from "../shared/fleet/control.ts";
import { profileIn } from "../shared/fleet/description.ts";
import { kebab } from "../shared/names.ts";
import { SWEEP } from "../shared/sdk/key.ts";
import type { Target } from "./target.ts";

export const CLUSTER_OPTION = ["--cluster <name>", "only this cluster"] as const;
export const CONTROLLER_OPTION = [
  "--controller <name>",
  "only this controller, by its key in the configuration",
] as const;

/** The names of those that run in a cluster, or without one anywhere. */
export function controllersIn({ description }: Target, cluster?: string): string[] {
  return cluster === undefined
    ? description.controllers
    : (profileIn(description, cluster)?.controllers.map(({ name }) => name) ?? []);
}

/** Checks `--cluster` and `--controller` against the configuration. */
export function scopeFrom(target: Target, options: Scope): Scope {
  const cluster = options.cluster === undefined ? undefined : clusterNamed(target.config, options.cluster).name;
  const running = controllersIn(target, cluster);
  const controller = running.find((name) => name === options.controller || kebab(name) === options.controller);
  if (options.controller !== undefined && !controller) {
    throw new UsageError(
      `no controller ${JSON.stringify(options.controller)} runs there; choose from ${running.join(", ")}`,
    );
  }
  return { ...(cluster && { cluster }), ...(controller && { controller }) };
}

export class Queues {
  readonly client: sqs.SQSClient;
  readonly #target: Target;

  constructor(target: Target) {
    this.client = new sqs.SQSClient({ ...withDeadlines(target.aws), useQueueUrlAsEndpoint: false });
    this.#target = target;
  }

  async describe(QueueName: string) {
    const { QueueUrl } = await this.client.send(new sqs.GetQueueUrlCommand({ QueueName }));
    const command = new sqs.GetQueueAttributesCommand({ QueueUrl, AttributeNames: ["All"] });
    const { Attributes = {} } = await this.client.send(command);
    return {
      url: QueueUrl,
      arn: Attributes.QueueArn,
      waiting: Number(Attributes.ApproximateNumberOfMessages ?? 0),
      running: Number(Attributes.ApproximateNumberOfMessagesNotVisible ?? 0),
      delayed: Number(Attributes.ApproximateNumberOfMessagesDelayed ?? 0),
    };
  }

  depths() {
    const { description, names } = this.#target;
    return Promise.all(
      description.controllers.map(async (name) => {
        const [queue, dead] = await Promise.all([
          this.describe(names.queue(name)),
          this.describe(names.deadLetters(name)),
        ]);
        const { waiting, running, delayed } = queue;
        return { controller: name, waiting, running, delayed, dead: dead.waiting + dead.running };
      }),
    );
  }

  /** Asks for sweeps now, and returns the controllers that were asked. It skips the bus, which may be what is broken. */
  async resync({ cluster, controller }: Scope): Promise<string[]> {
    const { names } = this.#target;
    const chosen = controllersIn(this.#target, cluster).filter((name) => (controller ?? name) === name);
    for (const name of chosen) {
      const [hint] = cluster ? toHints(name, cluster, [SWEEP]) : [];
      const MessageBody = JSON.stringify(hint ? envelope(HINT, hint) : envelope(TICK, { format: MESSAGE_FORMAT }));
      const { QueueUrl } = await this.client.send(new sqs.GetQueueUrlCommand({ QueueName: names.queue(name) }));
      await this.client.send(new sqs.SendMessageCommand({ QueueUrl, MessageBody }));
    }
    return chosen;
  }
}
