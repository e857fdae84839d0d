// What an environment's code sees in place of Node's globals and modules, so that libraries and users' controllers are
// on virtual time too, and nothing reaches the real network.

import * as crypto from "node:crypto";
import { createRequire } from "node:module";
import { format } from "node:util";
import { getOrCreate } from "../../../shared/collections.ts";
import { type Environment, exchange } from "./environment.ts";
import { type Scheduler, START } from "./scheduler.ts";
import type { Telemetry } from "./telemetry.ts";

export const TASK_ROOT = "/var/task";
const HTTP_TIMEOUT_MS = 300_000;
const load = createRequire(import.meta.url);

export interface HttpCall {
  caller: string;
  environment: Environment;
  method: string;
  url: string;
  headers: Record<string, string>;
  body: string;
}

/** A body that is no string is sent as JSON. */
export type HttpServer = (call: HttpCall) => HttpReply | Promise<HttpReply>;
type HttpReply = { status?: number; body?: unknown } | undefined;

export interface Surroundings {
  scheduler: Scheduler;
  telemetry: Telemetry;
  http: HttpServer;
  env: Record<string, string>;
  /** The asset's files, by name. */
  files: Record<string, string>;
}

/** A view of an object in which some properties are others. Writes go to those. */
function overlay<T extends object>(real: T, own: object, traps: ProxyHandler<T> = {}): T {
  return new Proxy(real, {
    get: (_, key) => Reflect.get(Object.hasOwn(own, key) ? own : real, key),
    set: (_, key, value) => Reflect.set(own, key, value),
    ...traps,
  });
}

export function scopeOf(environment: Environment, surroundings: Surroundings): Record<string, unknown> {
  const { scheduler, telemetry, env, files } = surroundings;
  const { random } = scheduler;
  const now = () => scheduler.now;
  const timers = timersOf(environment);
  const http = httpOf(environment, surroundings);
  const print = (...values: unknown[]) => telemetry.log(environment, "INFO", format(...values));
  const { listeners } = environment;
  const process = overlay(globalThis.process, {
    env: { ...env, LAMBDA_TASK_ROOT: TASK_ROOT },
    ...Object.fromEntries(
      (["on", "once", "off", "removeListener", "removeAllListeners", "prependListener", "listeners"] as const).map(
        (method) => [method, listeners[method].bind(listeners)],
      ),
    ),
    exit(code = 0) {
      environment.kill(`exit with status ${code}`);
      throw new Error("the process has exited");
    },
  });
  const performance = { now: () => now() - START, timeOrigin: START };
  const globals = {
    ...timers,
    process,
    performance,
    fetch: http.fetch,
    console: { log: print, info: print, warn: print, error: print, debug: print },
    crypto: { randomUUID: random.uuid },
    Math: Object.create(Math, { random: { value: random.next } }),
    Date: overlay(Date, { now }, { construct: (_, args) => Reflect.construct(Date, args.length > 0 ? args : [now()]) }),
    AbortSignal: overlay(AbortSignal, {
      timeout(ms: number) {
        const timeout = new AbortController();
        environment.after(ms, () => timeout.abort(new DOMException("The operation timed out", "TimeoutError")));
        return timeout.signal;
      },
    }),
  };
  const refuse = (what: string) => () => {
    const error = new Error(`the simulation does not model ${what}`);
    scheduler.fail(error);
    throw error;
  };
  const randomBytes = (size: number) => Buffer.from(Array.from({ length: size }, () => random.below(256)));
  const readFileSync = (path: string) => files[path.replace(`${TASK_ROOT}/`, "")] ?? refuse(`the file ${path}`)();
  const modules: Record<string, object> = {
    ...telemetry.powertools(environment),
    timers,
    process,
    "timers/promises": timerPromisesOf(environment),
    perf_hooks: { performance },
    crypto: { ...crypto, randomUUID: random.uuid, randomBytes },
    fs: { readFileSync },
    undici: { request: http.request, Agent: Dispatcher, ProxyAgent: Dispatcher },
    worker_threads: { Worker: refuse("threads") },
    // A dry run patches these three, which must not touch the real process.
    http: { ClientRequest: class {}, request: refuse("node:http") },
    http2: { connect: refuse("node:http2") },
    module: { syncBuiltinESMExports() {} },
    https: { request: refuse("node:https") },
  };
  return {
    ...globals,
    globalThis: overlay(globalThis, globals),
    fetch: (...args: Parameters<typeof fetch>) => globals.fetch(...args),
    require: (id: string): unknown =>
      modules[id.replace(/^node:/, "")] ?? (id.startsWith("@aws-sdk/client-") ? offline(load(id)) : load(id)),
    __filename: `${TASK_ROOT}/index.cjs`,
    __dirname: TASK_ROOT,
  };
}

/** The SDK is shared with the real process, so a client that nothing attaches to the simulation would reach real AWS. */
function offline(sdk: Record<string, unknown>): object {
  const send = () => Promise.reject(new Error("in the simulation, make AWS clients with context.aws"));
  const construct = (Class: new () => object, args: unknown[]) =>
    Object.assign(Reflect.construct(Class, args), { send });
  return getOrCreate(offlineSdks, sdk, () => {
    const isClient = (value: unknown) => typeof value === "function" && typeof value.prototype?.send === "function";
    const clients = Object.entries(sdk).filter(([, value]) => isClient(value));
    return {
      ...sdk,
      ...Object.fromEntries(clients.map(([name, Class]) => [name, new Proxy(Class as never, { construct })])),
    };
  });
}

const offlineSdks = new Map<object, object>();

class Dispatcher {
  async close() {}
  async destroy() {}
}

function timersOf(environment: Environment) {
  type Run = (...args: unknown[]) => void;
  function timer(ms: number, run: () => void, repeats = false) {
    let cancel = () => {};
    const fire = () => {
      if (repeats) handle.refresh();
      run();
    };
    const handle = {
      close: () => cancel(),
      ref: () => handle,
      unref: () => handle,
      refresh() {
        cancel();
        cancel = environment.after(ms, fire);
        return handle;
      },
    };
    return handle.refresh();
  }
  const clear = (handle?: { close?(): void }) => handle?.close?.();
  return {
    setTimeout: (run: Run, ms = 1, ...args: unknown[]) => timer(delayOf(ms), () => run(...args)),
    setInterval: (run: Run, ms = 1, ...args: unknown[]) => timer(delayOf(ms), () => run(...args), true),
    setImmediate: (run: Run, ...args: unknown[]) => timer(0, () => run(...args)),
    clearTimeout: clear,
    clearInterval: clear,
    clearImmediate: clear,
  };
}

/** Node makes 1 ms of any delay that does not fit in 31 bits. */
export const delayOf = (ms: number) => (ms >= 1 && ms < 2 ** 31 ? ms : 1);

function timerPromisesOf(environment: Environment) {
  const wait = (ms: number, value: unknown, { signal }: { signal?: AbortSignal } = {}) =>
    new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      signal?.addEventListener("abort", () => reject(signal.reason));
      environment.after(ms, () => resolve(value));
    });
  return {
    setTimeout: (ms = 1, value?: unknown, options?: object) => wait(delayOf(ms), value, options),
    setImmediate: (value?: unknown, options?: object) => wait(0, value, options),
  };
}

function httpOf(environment: Environment, { scheduler, http }: Surroundings) {
  async function fetch(input: string | URL | Request, init?: RequestInit): Promise<Response> {
    const request = new Request(input, init);
    const { method, url, headers, signal } = request;
    const sent = { method, url, headers: Object.fromEntries(headers), body: await request.text() };
    const limits = { latencyMs: 5, timeoutMs: HTTP_TIMEOUT_MS, timedOut: () => new TypeError("fetch failed"), signal };
    const reply = await exchange(scheduler, environment, limits, () => {
      scheduler.note(`${environment.name} ${method} ${url} ${sent.body}`);
      return http({ caller: environment.name, environment, ...sent });
    });
    const { status = 200, body = {} } = reply ?? {};
    return new Response(status === 204 ? null : typeof body === "string" ? body : JSON.stringify(body), { status });
  }
  async function request(url: string, { method, headers, body, signal }: RequestInit) {
    const response = await fetch(url, { method, headers, body, signal });
    const text = () => response.text();
    return { statusCode: response.status, headers: {}, body: { text, dump: text, json: () => response.json() } };
  }
  return { fetch, request };
}
