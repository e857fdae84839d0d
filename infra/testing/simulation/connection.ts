// The Kubernetes port of one environment. It keeps the real transport's timeouts, retries and errors.
import { isRefusedByBudget, KubeError } from "../../../shared/kube/errors.ts";
import type { Endpoint, KubeRequest, KubeTransport } from "../../../shared/kube/transport.ts";
import type { Edges } from "./bundle.ts";
import { type Reply, type SimulatedCluster, textOf } from "./cluster.ts";
import { type Environment, exchange } from "./environment.ts";
import type { Scheduler } from "./scheduler.ts";

const LATENCY_MS = 4;
const DEFAULT_TIMEOUT_MS = 10_000;
const MAX_ATTEMPTS = 5;

export function connect(
  scheduler: Scheduler,
  environment: Environment,
  errors: Edges,
  cluster: SimulatedCluster | undefined,
  { authorization }: Endpoint,
): KubeTransport {
  async function open(request: KubeRequest, answer: (cluster: SimulatedCluster, user: string) => Reply) {
    const { method, path, signal, timeoutMs = DEFAULT_TIMEOUT_MS } = request;
    const doing = `${method} ${path}`;
    const deadline = scheduler.now + timeoutMs;
    const timedOut = () => new errors.NoAnswer(`${doing}: no answer in ${timeoutMs / 1000} s`);
    async function serve() {
      const verdict = await cluster?.serve(environment, authorization, request, (user) => answer(cluster, user));
      return verdict === "silence" ? new Promise<never>(() => {}) : (verdict ?? "drop");
    }
    for (let attempt = 1; ; attempt++) {
      const limits = { latencyMs: LATENCY_MS, timeoutMs: deadline - scheduler.now, timedOut, signal };
      const reply = await exchange(scheduler, environment, limits, serve);
      const isLast = attempt === MAX_ATTEMPTS;
      if (reply === "drop") {
        if (isLast || method === "POST" || !cluster?.isUp) throw new errors.NoAnswer(`${doing}: other side closed`);
        continue;
      }
      const { status, body, headers } = reply;
      if (status < 300) return body;
      const waitMs = 1000 * (Number(headers?.["retry-after"]) || 1) * (1 + scheduler.random.next() / 4);
      const isThrottled = status === 429 && !isRefusedByBudget(new KubeError(doing, status, textOf(body)));
      if (isThrottled && !isLast)
        await new Promise<void>((resolve) => environment.after(Math.min(waitMs, deadline - scheduler.now), resolve));
      if (!isThrottled || isLast || scheduler.now >= deadline) throw new errors.KubeError(doing, status, textOf(body));
    }
  }

  return {
    async send(given) {
      // The caller may change its body while the request is on its way.
      const request = given.body ? { ...given, body: JSON.parse(JSON.stringify(given.body)) } : given;
      const body = await open(request, ({ server }, user) => server.handle(request, user));
      if (request.maxBytes !== undefined && Buffer.byteLength(textOf(body)) > request.maxBytes)
        throw new errors.TooLarge(`the answer is larger than ${request.maxBytes} bytes`);
      return body ?? {};
    },
    async stream(request) {
      const watch = new Watch(scheduler, environment, request);
      await open(request, (cluster, user) => watch.open(cluster, user)).catch((error: unknown) => {
        watch.close();
        throw error;
      });
      return watch.lines();
    },
    close: async () => {},
  };
}

/** One watch's connection. Its lines arrive in order, and those that are close together in one read. */
class Watch {
  readonly #scheduler: Scheduler;
  readonly #environment: Environment;
  readonly #request: KubeRequest;
  readonly #cleanUps: (() => void)[] = [];
  /** A line, an error that breaks the watch, or undefined for its end. */
  #sent: (string | Error | undefined)[] = [];
  #arrived: (string | Error | undefined)[] = [];
  #wake = () => {};
  #isClosed = false;

  constructor(scheduler: Scheduler, environment: Environment, request: KubeRequest) {
    this.#scheduler = scheduler;
    this.#environment = environment;
    this.#request = request;
  }

  open(cluster: SimulatedCluster, user: string): Reply {
    if (this.#isClosed || this.#environment.isDead) return { status: 200 };
    const end = () => this.#send(undefined);
    const cut = () => this.#send(new Error("other side closed"));
    const close = () => this.close();
    const emit = (event: object) => this.#send(JSON.stringify(event));
    const { stop, ...reply } = cluster.server.watch(this.#request, emit, user, end);
    cluster.watches.add(cut);
    this.#environment.onEnd.add(close);
    this.#cleanUps.push(stop, () => cluster.watches.delete(cut) && this.#environment.onEnd.delete(close));
    const seconds = Number(this.#request.query?.timeoutSeconds);
    if (seconds) this.#cleanUps.push(this.#scheduler.after(1000 * seconds, end));
    return reply;
  }

  close(): void {
    this.#isClosed = true;
    for (const cleanUp of this.#cleanUps.splice(0)) cleanUp();
  }

  async *lines(): AsyncGenerator<string> {
    const { signal, timeoutMs = 300_000 } = this.#request;
    const wake = () => this.#wake();
    signal?.addEventListener("abort", wake);
    try {
      for (;;) {
        signal?.throwIfAborted();
        if (this.#arrived.length === 0) await this.#nextRead(timeoutMs);
        for (const line of this.#arrived.splice(0)) {
          if (line instanceof Error) throw line;
          if (line === undefined) return;
          yield line;
        }
      }
    } finally {
      signal?.removeEventListener("abort", wake);
      this.close();
    }
  }

  #nextRead(timeoutMs: number): Promise<void> {
    return new Promise((resolve, reject) => {
      const cancel = this.#environment.after(timeoutMs, () => reject(new Error("Body Timeout Error")));
      this.#wake = () => {
        cancel();
        resolve();
      };
    });
  }

  #send(line: string | Error | undefined): void {
    if (this.#sent.push(line) > 1) return;
    this.#environment.receive(this.#scheduler.latency(LATENCY_MS), () => {
      [this.#arrived, this.#sent] = [this.#arrived.concat(this.#sent), []];
      this.#wake();
    });
  }
}
