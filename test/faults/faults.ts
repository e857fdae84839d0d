// Everything that can go wrong between two calls, drawn from a seed.
import { json, refusal } from "../../infra/local/call.ts";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import type { Cluster } from "../../infra/testing/cluster.ts";
import type { Deployed } from "../../infra/testing/deployed.ts";
import { LEASE_KEY } from "../../shared/fleet/lease.ts";
import { pause } from "../../shared/time.ts";
import { isFrom } from "../support/identity.ts";

const WRITES = ["PutItem", "DeleteItem", "TransactWriteItems"];

export class Faults {
  /** How often each fault has struck. */
  readonly counts: Record<string, number> = {};
  #random;
  #scale: number;
  #deployed: Deployed;
  #clusters: Cluster[] = [];
  #pending = new Set<Promise<unknown>>();

  #losesHints: boolean;
  #backend;

  /** Without `losesHints` no hint is lost and no sweep runs, so a wake-up that the product itself loses is never made up for. */
  constructor(random, scale = 1, { losesHints = true } = {}) {
    this.#losesHints = losesHints;
    this.#random = random;
    this.#scale = scale;
  }

  start(deployed: Deployed, clusters: Cluster[]) {
    [this.#deployed, this.#clusters] = [deployed, clusters];
    deployed.deliver = (event, send) => this.#deliver(event, send);
    const backend = deployed.intercept ?? ((call, forward) => forward(call));
    this.#backend = (call, forward) =>
      this.#isForbiddenSweep(call) ? this.#withoutSweeps(call, forward) : backend(call, forward);
    deployed.intercept = (call, forward) => this.#track(this.#aws(call, (actual) => this.#backend(actual, forward)));
    for (const { proxy } of clusters) proxy.fault = (call, send) => this.#track(this.#kube(call, send));
  }

  /** Resolves once every stalled call has gone on. */
  async stop() {
    this.#deployed.deliver = (event, send) => this.#isAllowed(event) && send();
    this.#deployed.intercept = this.#backend;
    for (const { proxy } of this.#clusters) proxy.fault = undefined;
    await Promise.allSettled(this.#pending);
  }

  note(name: string) {
    this.counts[name] = (this.counts[name] ?? 0) + 1;
  }

  /** Kills one shard, or all. Every lease is ended, where a real successor would have waited for that. */
  async crashWatcher() {
    this.note("watcher killed");
    const { stack, table } = this.#deployed;
    const watcher = stack.functions.get("watcher");
    await (this.#random.chance(0.5) ? watcher.kill() : this.#random.pick([...watcher.busy])?.terminate());
    for (const key of await table.query(LEASE_KEY.pk))
      await table.update(key, (lease) => lease && { ...lease, expiresAt: 0 });
    await this.startWatcher();
  }

  async startWatcher() {
    const { events } = this.#deployed.stack;
    for (const rule of events.rules)
      if (rule.ScheduleExpression && rule.Targets[0].Arn.includes(":lambda:")) events.fire(rule);
  }

  #isAllowed({ detail, "detail-type": type }) {
    if (this.#losesHints || (type !== "Tick" && detail?.kind !== "Sweep")) return true;
    this.note("sweep withheld");
    return false;
  }

  #isForbiddenSweep({ operation, body }) {
    return !this.#losesHints && operation === "SendMessageBatch" && body.includes("Sweep");
  }

  #withoutSweeps(call, forward) {
    const Entries = call.input.Entries.filter(({ MessageBody }) => this.#isAllowed(JSON.parse(MessageBody)));
    const input = { ...call.input, Entries };
    return Entries.length > 0 ? forward({ ...call, input, body: JSON.stringify(input) }) : json({ Successful: [] });
  }

  #strikes(name: string, share: number) {
    if (!this.#random.chance(share * this.#scale)) return false;
    this.note(name);
    return true;
  }

  #track<T>(work: Promise<T>) {
    this.#pending.add(work);
    return work.finally(() => this.#pending.delete(work));
  }

  /** Mostly brief, and sometimes past the caller's deadline, so that the call lands after it was given up. */
  #stall() {
    return pause(this.#random.chance(0.15) ? 5000 + this.#random.below(7000) : this.#random.below(2000));
  }

  #deliver(event, send) {
    if (!this.#isAllowed(event)) return;
    if (event["detail-type"] === "Tick") return send();
    if (this.#strikes("hint repeated", 0.1)) this.#track(pause(this.#random.below(4000)).then(send));
    if (this.#strikes("hint delayed", 0.1)) this.#track(pause(this.#random.below(1500)).then(send));
    else if (!this.#losesHints || !this.#strikes("hint dropped", 0.05)) send();
  }

  async #aws(call, forward) {
    const { service, operation, caller } = call;
    const isWrite = WRITES.includes(operation);
    if (caller !== "watcher" && this.#strikes("worker killed", isWrite ? 0.002 : 0.0003)) {
      const reply = this.#random.chance(0.5) ? await forward(call) : json({}, 500);
      await this.#random.pick([...this.#deployed.stack.functions.get(caller).busy])?.terminate();
      return reply;
    }
    if (this.#strikes("stalled before an AWS call", 0.002)) await this.#stall();

    if (service === "ec2" && this.#strikes("EC2 error", 0.2)) {
      return refusal(
        call,
        this.#random.pick(["RequestLimitExceeded", "InternalError", "UnauthorizedOperation"]),
        "injected",
        503,
      );
    }
    if (service === "dynamodb" && this.#strikes("DynamoDB throttled", 0.01))
      return refusal(call, "ThrottlingException", "injected");
    if (operation === "TransactWriteItems" && this.#strikes("transaction cancelled", 0.05)) {
      const CancellationReasons = [{ Code: this.#random.pick(["TransactionConflict", "ThrottlingError"]) }];
      return json({ __type: "TransactionCanceledException", CancellationReasons }, 400);
    }
    if (operation === "BatchGetItem" && this.#strikes("keys left unread", 0.01)) {
      return json({ Responses: {}, UnprocessedKeys: call.input.RequestItems });
    }
    if (call.input.Entries && this.#strikes(`partial ${operation}`, 0.05)) return this.#partly(call, forward);

    const reply = await forward(call);
    if (this.#strikes("stalled after an AWS call", 0.002)) await this.#stall();
    if (!isWrite || !this.#strikes("DynamoDB reply lost", 0.03)) return reply;
    // What the SDK's own retry would be told, or a plain failure.
    return this.#random.chance(0.5)
      ? refusal(call, "InternalServerError", "lost", 500)
      : refusal(call, "ConditionalCheckFailedException", "lost");
  }

  /** Fails the first entry of a batch under a 200, and passes on the rest. */
  async #partly(call, forward) {
    const [first, ...Entries] = call.input.Entries;
    const input = { ...call.input, Entries };
    const rest =
      Entries.length > 0 ? JSON.parse((await forward({ ...call, input, body: JSON.stringify(input) })).body) : {};
    if (call.service === "sqs")
      return json({ Successful: rest.Successful ?? [], Failed: [{ Id: first.Id, Code: "InternalError" }] });
    return json({ FailedEntryCount: 1, Entries: [{ ErrorCode: "InternalFailure" }, ...(rest.Entries ?? [])] });
  }

  async #kube({ method, query, headers }, send) {
    // After a 410 only a sweep can say what was missed.
    if (query.has("watch"))
      return this.#losesHints && this.#strikes("410", 0.1) ? kubeStatus(410, "Expired") : undefined;
    // A failed request of the watcher's is an outage to it, after which it asks for a sweep.
    if (!this.#losesHints && isFrom("watcher", { headers })) return undefined;
    if (this.#strikes("429", 0.0005)) return kubeStatus(429, "TooManyRequests", { "retry-after": "1" });
    if (this.#strikes("Kubernetes error", 0.001))
      return this.#random.pick([kubeStatus(500, "InternalError"), { status: 404, body: "no route" }]);
    if (method === "GET") return undefined;
    if (this.#strikes("Kubernetes reply lost", 0.005)) return send().then(() => "drop");
    // The worker is told that it failed, and the write lands long after.
    if (this.#strikes("Kubernetes write landed late", 0.004)) {
      this.#track(this.#stall().then(send)).catch(() => {});
      return kubeStatus(500, "Timeout");
    }
  }
}
