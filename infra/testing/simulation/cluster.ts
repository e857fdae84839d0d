// One cluster: its API server, who may use it, and the hook for faults in front of it.

import { KubeClient } from "../../../shared/kube/client.ts";
import { KubeError } from "../../../shared/kube/errors.ts";
import { EVENTS, type Resource } from "../../../shared/kube/resources.ts";
import type { KubeRequest } from "../../../shared/kube/transport.ts";
import { kubeStatus } from "../api-proxy.ts";
import type { Environment } from "./environment.ts";
import { ApiServer } from "./kube/api-server.ts";
import type { Scheduler } from "./scheduler.ts";
import { Tokens } from "./tokens.ts";

const COLLECT_AFTER_MS = 1000;

export interface KubeCall {
  /** In epoch milliseconds. */
  at: number;
  /** A controller's name, or `watcher`. */
  caller: string;
  environment: Environment;
  method: string;
  path: string;
  query: URLSearchParams;
  /** JSON, or empty. */
  body: string;
  /** Of the API server's answer, once there is one. */
  status?: number;
}

export interface Reply {
  status: number;
  body?: unknown;
  headers?: Record<string, string>;
}

/**
 * Decides the fate of a request. Return nothing to pass it on, a reply to answer in the server's place, "drop" to
 * cut the connection, or "silence" to leave it open for good. `send` applies the request and discards the answer.
 */
export type KubeFault = (call: KubeCall, send: () => Promise<void>) => FaultAction | Promise<FaultAction>;
export type FaultAction = undefined | "drop" | "silence" | Reply;

export const textOf = (body: unknown) => (typeof body === "string" ? body : JSON.stringify(body ?? {}));

export class SimulatedCluster {
  readonly name: string;
  readonly server: ApiServer;
  /** An administrator's. It answers at once, even while the cluster is stopped, and passes no fault. */
  readonly kube: KubeClient;
  fault: KubeFault | undefined;
  /** The functions' requests. */
  calls: KubeCall[] = [];
  /** Whether objects go with their owners and namespaces, a second later. */
  collectsGarbage = true;
  isUp = true;
  readonly tokens: Tokens;
  /** The functions that break each open watch. */
  readonly watches = new Set<() => void>();
  readonly #scheduler: Scheduler;
  readonly #problems: string[];

  constructor(scheduler: Scheduler, name: string, problems: string[]) {
    this.name = name;
    this.#scheduler = scheduler;
    this.#problems = problems;
    this.tokens = new Tokens(scheduler);
    this.server = new ApiServer({ now: () => scheduler.now, randomId: scheduler.random.uuid });
    this.kube = new KubeClient(async (request) => {
      const { status, body } = this.server.handle(request);
      if (status >= 300) throw new KubeError(`${request.method} ${request.path}`, status, textOf(body));
      return body;
    });
    let isDue = false;
    this.server.observe((type, resource, { metadata }) => {
      scheduler.note(`${name} ${type} ${resource} ${metadata.name} ${metadata.resourceVersion}`);
      if (isDue || !(type === "DELETED" || metadata.deletionTimestamp || metadata.ownerReferences)) return;
      isDue = true;
      scheduler.after(COLLECT_AFTER_MS, () => {
        isDue = false;
        if (this.collectsGarbage) this.server.collectGarbage();
      });
    });
    scheduler.every(60_000, () => this.server.bookmark());
  }

  /** Helpers that are shared with the tests on real servers find the hook and the calls here. */
  get proxy(): this {
    return this;
  }

  /** Requests that could change something: not reads, and not dry runs. */
  get writes(): KubeCall[] {
    return this.calls.filter(({ method, query }) => method !== "GET" && !query.has("dryRun"));
  }

  /** The Events about objects of this name. */
  events(name: string) {
    return this.kube.list(EVENTS, { fieldSelector: `involvedObject.name=${name}` });
  }

  /** For `follow` of the test kit. It calls back within each write, so the changes of all clusters come in order. */
  async follow(resource: Resource<unknown>, onEvent: (type: string, object: unknown) => void): Promise<() => void> {
    for (const object of await this.kube.list(resource)) onEvent("ADDED", object);
    return this.server.observe((type, plural, object) => plural === resource.plural && onEvent(type, object));
  }

  cutWatches(): void {
    for (const cut of [...this.watches]) cut();
  }

  /** Refuses the functions' connections until `start`. */
  stop(): void {
    this.isUp = false;
    this.cutWatches();
  }

  /** As after a real restart, no watch can resume from an earlier version. */
  start(): this {
    if (!this.isUp) this.server.compact();
    this.isUp = true;
    return this;
  }

  /** Takes a function's request through the fault, and has `answer` give the server's reply for its user. */
  async serve(
    environment: Environment,
    authorization: string | undefined,
    request: KubeRequest,
    answer: (user: string) => Reply,
  ): Promise<NonNullable<FaultAction>> {
    const { method, path } = request;
    const query = new URLSearchParams();
    for (const [name, value] of Object.entries(request.query ?? {}))
      if (value !== undefined) query.set(name, `${value}`);
    const body = request.body ? JSON.stringify(request.body) : "";
    const call: KubeCall = {
      at: this.#scheduler.now,
      caller: environment.name,
      environment,
      method,
      path,
      query,
      body,
    };
    this.calls.push(call);
    this.#scheduler.note(`${call.caller} ${this.name} ${method} ${path}?${query} ${body}`);
    const pass = () => {
      if (!this.isUp) return "drop";
      const user = this.tokens.userOf(authorization);
      const reply = user ? (this.tokens.answer(request, user) ?? answer(user)) : kubeStatus(401, "Unauthorized");
      call.status = reply.status;
      if (reply.status === 403 && /cannot \w+ resource/.test(textOf(reply.body)))
        this.#problems.push(`${call.caller}: RBAC denied ${method} ${path} in ${this.name}`);
      return reply;
    };
    try {
      return (this.isUp && (await this.fault?.(call, async () => void pass()))) || pass();
    } catch (error) {
      this.#scheduler.fail(error);
      return "silence";
    }
  }
}
