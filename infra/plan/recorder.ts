// Takes note of all that a dry run would have done.
import { Work } from "../../shared/engine/work.ts";
import { SkippedByDryRun } from "../../shared/errors.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import { hasCode } from "../../shared/kube/errors.ts";
import type { KubeRequest, Send } from "../../shared/kube/transport.ts";
import { logger } from "../../shared/telemetry/log.ts";
import { diffOf, type Stored } from "./diff.ts";

export interface Step {
  action: "create" | "update" | "delete" | "call" | "do" | "wait" | "fail";
  /** Where it would happen. */
  cluster?: string | undefined;
  /** The object, the call, or the cause of the failure. */
  what: string;
  /** The controller's object that it would happen for. */
  for?: string | undefined;
  diff?: string[];
}

const KUBERNETES_WRITE = /^(POST|PUT|PATCH|DELETE) \/api/;

export class Recorder {
  readonly #steps = new Map<string, Step>();

  /** Gives the steps so far, and forgets them. */
  take(): Step[] {
    const steps = [...this.#steps.values()];
    this.#steps.clear();
    return steps;
  }

  add(step: Step): void {
    const { cluster, kind, object } = Work.current()?.about ?? {};
    const whole = { cluster, for: object && `${kind} ${object}`, ...step };
    // A reconcile starts again where it needs fresher reads, and a dry run then meets the same work twice.
    this.#steps.set(JSON.stringify(whole), whole);
  }

  /** Sends a cluster's requests. A write is sent only as a dry run, whose answer shows what it would change. */
  sending(cluster: string, kube: KubeClient): Send {
    const read = (path: string) =>
      kube.request<Stored>({ method: "GET", path }).catch((error: unknown) => {
        if (hasCode(error, 404)) return undefined;
        throw error;
      });
    return async (request) => {
      const { method, path, query, metadataOnly: _, ...rest } = request;
      if (method === "GET") return kube.request(request);
      if (query?.dryRun !== "All") throw new Error(`a plan sends no ${method} that is not a dry run`);
      const before = method === "POST" ? undefined : await read(path);
      const answer = await kube.request<Stored>({ method, path, query, ...rest }).catch((error: unknown) => {
        // Its Namespace or its CRD may be one that this plan would make first.
        if (hasCode(error, 404) && isApply(request)) this.#changed(cluster, request, undefined, request.body as Stored);
        throw error;
      });
      this.#changed(cluster, request, before, method === "DELETE" ? undefined : answer);
      return answer;
    };
  }

  #changed(cluster: string, { method, path }: KubeRequest, before: Stored | undefined, after: Stored | undefined) {
    const { kind, metadata } = after ?? before ?? {};
    const name = [metadata?.namespace, metadata?.name].filter(Boolean).join("/");
    if (!name) return this.add({ action: "call", cluster, what: `${method} ${path}` });
    const [action, diff] = after
      ? ([before ? "update" : "create", diffOf(before, after)] as const)
      : (["delete", []] as const);
    if (!after || diff.length > 0) this.add({ action, cluster, what: `${kind} ${name}`, diff: [...diff] });
  }

  /** The gate logs each effect that it holds back. `print` gets every other line. */
  captureLog(print: (line: Record<string, unknown>) => void): void {
    for (const level of ["info", "warn", "error"] as const) {
      Reflect.set(logger, level, (message: string, fields: Record<string, unknown> = {}) => {
        const { action = "", cluster: _, kind: __, object: ___, ...details } = fields;
        if (message !== "dry run: would write") return print({ level: level.toUpperCase(), message, ...fields });
        const shown = Object.entries(details).map(([key, value]) => ` ${key}=${JSON.stringify(value)}`);
        const isOurs = /^(store|record|publish) /.test(String(action));
        if (!KUBERNETES_WRITE.test(String(action)))
          this.add({ action: isOurs ? "do" : "call", what: action + shown.join("") });
      });
    }
  }

  /** A deployed dry run trusts the controller to ask `mayWrite` before such a request. A plan takes no chances. */
  captureFetch(): void {
    const { fetch } = globalThis;
    globalThis.fetch = async (input, init) => {
      const request = new Request(input, init);
      const isAws = request.headers.get("authorization")?.startsWith("AWS4-");
      if (isAws || /^(GET|HEAD)$/.test(request.method)) return fetch(request);
      this.add({ action: "call", what: `${request.method} ${new URL(request.url).origin}` });
      throw new SkippedByDryRun();
    };
  }
}

const isApply = ({ query }: KubeRequest) => query?.force === true;
