// Everything that can go wrong between two calls, drawn from a seed.
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { awsError } from "../../infra/testing/simulation/aws/call.ts";
import { LEASE_KEY } from "../../shared/fleet/lease.ts";
import { pause } from "../../shared/time.ts";
import type { Plan } from "./plan.ts";
import type { Platform } from "./real.ts";

const WRITES = ["PutItem", "DeleteItem", "TransactWriteItems"];
/** Middy gives up just before Lambda would. */
const TIMED_OUT = /the invocation (timed out|failed: \[AbortError\])/;
const REFUSALS = {
  ec2: ["EC2 error", ["RequestLimitExceeded", "InternalError", "UnauthorizedOperation"]],
  autoscaling: ["Auto Scaling error", ["Throttling", "InternalFailure", "AccessDenied"]],
};

export class Faults {
  /** How often each fault has struck. */
  readonly counts: Record<string, number> = {};
  readonly #platform: Platform;
  readonly #random;
  readonly #plan: Plan;
  readonly #pending = new Set<Promise<unknown>>();

  /** In a plan without sweeps no hint is lost, and a wake-up that the product itself loses is never made up for. */
  constructor(platform: Platform, random, plan: Plan) {
    this.#platform = platform;
    this.#random = random;
    this.#plan = plan;
  }

  start() {
    const { hooks, clusters } = this.#platform;
    hooks.deliver = (event, send) => this.#deliver(event, send);
    hooks.intercept = (call, forward) => this.#track(this.#aws(call, (actual) => this.#pass(actual, forward)));
    for (const { proxy } of Object.values(clusters)) proxy.fault = (call, send) => this.#track(this.#kube(call, send));
  }

  /** Resolves once every stalled call has gone on. */
  async stop() {
    const { hooks, clusters, results } = this.#platform;
    hooks.deliver = (event, send) => this.#isAllowed(event) && send();
    hooks.intercept = (call, forward) => this.#pass(call, forward);
    for (const { proxy } of Object.values(clusters)) proxy.fault = undefined;
    await Promise.allSettled(this.#pending);
    if (!this.#plan.isSimulated) return;
    // A freeze or a few stalls can take an invocation past its timeout. From a minute after the last, nothing may.
    await pause(60_000);
    for (const problem of results.problems.splice(0)) {
      if (TIMED_OUT.test(problem)) this.note("invocation timed out");
      else results.problems.push(problem);
    }
  }

  note(name: string, call = undefined) {
    this.counts[name] = (this.counts[name] ?? 0) + 1;
    this.#platform.history?.fault(name, call);
  }

  /** Kills one shard, or all. Mostly the leases are then ended, to save the successor its wait. */
  async crashWatcher() {
    this.note("watcher killed");
    const { table, killWatcher, startWatcher } = this.#platform;
    await killWatcher(this.#random);
    if (this.#plan.isSimulated && this.#random.chance(0.3)) return;
    for (const key of await table.query(LEASE_KEY.pk))
      await table.update(key, (lease) => lease && { ...lease, expiresAt: 0 });
    startWatcher();
  }

  #isAllowed({ detail, "detail-type": type }) {
    if (this.#plan.sweeps || (type !== "Tick" && detail?.kind !== "Sweep")) return true;
    this.note("sweep withheld");
    return false;
  }

  /** Leaves out the sweeps that a function asks for, if the plan has none. */
  #pass(call, forward) {
    if (this.#plan.sweeps || call.operation !== "SendMessageBatch") return forward(call);
    const Entries = call.input.Entries.filter(({ MessageBody }) => this.#isAllowed(JSON.parse(MessageBody)));
    return Entries.length > 0 ? forward({ ...call, input: { ...call.input, Entries } }) : { Successful: [] };
  }

  #strikes(name: string, share: number, call) {
    if (!this.#random.chance(this.#plan.shares[name] ?? share)) return false;
    this.note(name, call);
    return true;
  }

  #track<T>(work: Promise<T>) {
    this.#pending.add(work);
    return work.finally(() => this.#pending.delete(work));
  }

  /** Mostly brief, and sometimes past the caller's deadline, so that the call lands after it was given up. */
  #stallMs() {
    return this.#random.chance(0.15) ? 5000 + this.#random.below(7000) : this.#random.below(2000);
  }

  #deliver(event, send) {
    const random = this.#random;
    if (!this.#isAllowed(event)) return;
    if (event["detail-type"] === "Tick") return send();
    if (this.#strikes("hint repeated", 0.1, event)) this.#track(pause(random.below(4000)).then(send));
    if (this.#strikes("hint delayed", 0.1, event)) this.#track(pause(random.below(1500)).then(send));
    else if (this.#plan.isSimulated && this.#strikes("hint delayed by up to a minute", 0.005, event))
      this.#track(pause(random.below(60_000)).then(send));
    else if (!this.#plan.sweeps || !this.#strikes("hint dropped", 0.05, event)) send();
  }

  /** Stops the caller's process with its call in flight, sometimes until its deadline and its lease have passed. */
  #mayFreeze(call) {
    // A watcher that has lost its watches for long asks for a sweep.
    if (!this.#plan.isSimulated || (!this.#plan.sweeps && call.caller === "watcher")) return;
    if (!this.#strikes("process frozen", 0.0005, call)) return;
    const ms = this.#random.chance(0.2) ? this.#random.below(70_000) : this.#stallMs();
    call.environment.freeze(ms);
    this.#track(pause(ms));
  }

  async #aws(call, forward) {
    const [{ service, operation, caller }, random] = [call, this.#random];
    const strikes = (name: string, share: number) => this.#strikes(name, share, call);
    const isWrite = WRITES.includes(operation);
    if (caller !== "watcher" && strikes("worker killed", isWrite ? 0.002 : 0.0003)) {
      try {
        if (random.chance(0.5)) return await forward(call);
        throw awsError("InternalFailure", "injected", 500);
      } finally {
        await this.#platform.killCaller(call, random);
      }
    }
    this.#mayFreeze(call);
    if (strikes("stalled before an AWS call", 0.002)) await pause(this.#stallMs());

    const [refusal, codes] = REFUSALS[service] ?? [];
    if (refusal && strikes(refusal, 0.2)) throw awsError(random.pick(codes), "injected", 503);
    if (service === "dynamodb" && strikes("DynamoDB throttled", 0.01)) throw awsError("ThrottlingException");
    if (operation === "TransactWriteItems" && strikes("transaction cancelled", 0.05)) {
      const CancellationReasons = [{ Code: random.pick(["TransactionConflict", "ThrottlingError"]) }];
      throw awsError("TransactionCanceledException", "injected", 400, { CancellationReasons });
    }
    if (operation === "BatchGetItem" && strikes("keys left unread", 0.01))
      return { Responses: {}, UnprocessedKeys: call.input.RequestItems };
    if (call.input.Entries && strikes(`partial ${operation}`, 0.05)) return this.#partly(call, forward);

    const output = await forward(call);
    if (strikes("stalled after an AWS call", 0.002)) await pause(this.#stallMs());
    if (!isWrite || !strikes("DynamoDB reply lost", 0.03)) return output;
    // What the SDK's own retry would be told, or a plain failure.
    throw random.chance(0.5)
      ? awsError("InternalServerError", "lost", 500)
      : awsError("ConditionalCheckFailedException", "lost");
  }

  /** Fails the first entry of a batch under a 200, and passes on the rest. */
  async #partly(call, forward) {
    const [first, ...Entries] = call.input.Entries;
    const rest = Entries.length > 0 ? await forward({ ...call, input: { ...call.input, Entries } }) : {};
    if (call.service === "sqs")
      return { Successful: rest.Successful ?? [], Failed: [{ Id: first.Id, Code: "InternalError" }] };
    return { FailedEntryCount: 1, Entries: [{ ErrorCode: "InternalFailure" }, ...(rest.Entries ?? [])] };
  }

  async #kube(call, send) {
    const [{ method, query }, { sweeps }] = [call, this.#plan];
    const strikes = (name: string, share: number) => this.#strikes(name, share, call);
    // After a 410 only a sweep can say what was missed.
    if (query.has("watch")) return sweeps && strikes("410", 0.1) ? kubeStatus(410, "Expired") : undefined;
    // A failed request of the watcher's is an outage to it, after which it asks for a sweep.
    if (!sweeps && this.#platform.isWatcher(call)) return undefined;
    this.#mayFreeze(call);
    if (strikes("429", 0.0005)) return kubeStatus(429, "TooManyRequests", { "retry-after": "1" });
    if (strikes("Kubernetes error", 0.001))
      return this.#random.pick([kubeStatus(500, "InternalError"), { status: 404, body: "no route" }]);
    if (method === "GET") return undefined;
    if (strikes("Kubernetes reply lost", 0.005)) return send().then(() => "drop");
    // The worker is told that it failed, and the write lands long after.
    if (strikes("Kubernetes write landed late", 0.004)) {
      this.#track(pause(this.#stallMs()).then(send)).catch(() => {});
      return kubeStatus(500, "Timeout");
    }
  }
}
