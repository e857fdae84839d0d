// One run of a controller's code, for one key or one batch: whether it has ended, what it left running, what it wrote.
import { differences } from "../kube/diff.ts";
import type { KubeObject } from "../kube/resources.ts";
import type { KubeRequest } from "../kube/transport.ts";
import { type Running, running } from "../running.ts";
import { FLEET, type Key, SWEEP } from "../sdk/key.ts";
import { nextTurn } from "../time.ts";
import type { Gate } from "./gate.ts";
import { causeOf, EVENT } from "./hint.ts";
import type { Effects } from "./runaway.ts";

const MAX_REMEMBERED = 100;
const BOOKKEEPING =
  /^(apiVersion|kind|metadata\.(resourceVersion|generation|managedFields|annotations\.outboard\.dev\/applied))$/;

type Answer = KubeObject<{
  kind?: string;
  status?: { conditions?: { type: string }[] };
  details?: { uid?: string; name?: string; kind?: string };
}>;

export class Work implements Running {
  readonly keys: readonly Key[];
  readonly gate: Gate;
  readonly about: Record<string, string>;
  hasEnded = false;
  /** The first error that its code threw where nothing could catch it. */
  uncaught: { error: unknown } | undefined;
  readonly #reportLate: (error: unknown) => void;
  readonly #inFlight = new Set<Promise<unknown>>();
  readonly #reads = new Map<string, KubeObject>();
  readonly #writes: { request: KubeRequest; before: KubeObject | undefined; after: Answer }[] = [];

  /** `reportLate` takes the uncaught errors that come after the end. */
  constructor(cluster: string, keys: readonly Key[], gate: Gate, reportLate: (error: unknown) => void) {
    const [key, other] = keys;
    const isObject = key && !other && key.kind !== SWEEP.kind && key.kind !== EVENT;
    this.about = {
      ...(cluster !== FLEET && { cluster }),
      ...(isObject && { kind: key.kind, object: [key.namespace, key.name].filter(Boolean).join("/") }),
    };
    this.keys = keys;
    this.gate = gate;
    this.#reportLate = reportLate;
  }

  static current(): Work | undefined {
    const work = running.getStore();
    return work instanceof Work ? work : undefined;
  }

  get isEvent(): boolean {
    return this.keys[0]?.kind === EVENT;
  }

  get hasWritten(): boolean {
    return this.#writes.length > 0;
  }

  run<T>(code: () => T): T {
    return running.run(this, code);
  }

  mayWrite(action: string): Promise<boolean> {
    return this.gate.mayWrite(action);
  }

  blame(error: unknown): void {
    if (this.hasEnded) this.#reportLate(error);
    else this.uncaught ??= { error };
  }

  /** The promise that this gives is the caller's to handle, so a rejection that nobody awaits still shows. */
  track<T>(call: Promise<T>): Promise<T> {
    this.#inFlight.add(call);
    return call.finally(() => this.#inFlight.delete(call));
  }

  /** Waits for the writes that the code did not await, and for their errors to be reported. */
  async finishWrites(): Promise<void> {
    do {
      await Promise.allSettled(this.#inFlight);
      await nextTurn();
    } while (this.#inFlight.size > 0 && !this.hasEnded);
  }

  /** Takes note of an API server's answer. */
  saw(request: KubeRequest, answer: unknown): void {
    const after = answer as Answer | null;
    const uid = after?.metadata?.uid ?? after?.details?.uid;
    if (!after || !uid || after.kind === "Event") return;
    const before = this.#reads.get(uid);
    if (request.method === "GET") this.read(after);
    else if (before?.metadata.resourceVersion !== after.metadata.resourceVersion || request.method === "DELETE") {
      if (this.#writes.length < MAX_REMEMBERED) this.#writes.push({ request, before, after });
    }
  }

  read(object: KubeObject): void {
    if (this.#reads.size < MAX_REMEMBERED) this.#reads.set(object.metadata.uid, object);
  }

  effects(): Effects {
    const written = new Set(this.#writes.map(({ before }) => before));
    // The first object that a reconcile reads is its subject. Others that it goes on to write are its output.
    const inputs = [...this.#reads.values()].filter((object, i) => i === 0 || !written.has(object));
    const wrote = this.#writes.flatMap(({ request, before, after }) => {
      const { uid = after.details?.uid ?? "", resourceVersion: made } = after.metadata;
      const replaced = request.method === "DELETE" ? undefined : before?.metadata.resourceVersion;
      return [causeOf({ uid, made }), causeOf({ uid, replaced })];
    });
    return {
      wrote,
      fields: [...new Set(this.#writes.flatMap(({ request, before, after }) => changedBy(request, before, after)))],
      inputs: inputs.map(({ metadata }) => metadata.resourceVersion),
    };
  }
}

/** Names fields and never their values, which may be a Secret's. */
function changedBy({ method, path, body }: KubeRequest, before: KubeObject | undefined, after: Answer): string[] {
  const { namespace, name = after.details?.name, generateName } = after.metadata;
  const called = method === "POST" && generateName ? `${generateName}*` : name;
  const object = `the ${after.details?.kind ?? after.kind} ${[namespace, called].filter(Boolean).join("/")}`;
  if (method === "POST" || method === "DELETE") return [`the existence of ${object}`];
  const paths = before ? differences(withoutReady(before), withoutReady(after), 6) : differences(undefined, body, 6);
  const fields = paths.map((each) => each.join(".").slice(0, 200)).filter((field) => field && !BOOKKEEPING.test(field));
  if (fields.length > 0) return fields.map((field) => `${field} of ${object}`);
  return before && path.endsWith("/status") ? [] : [object];
}

/** The engine reports a runaway, and its end, in this condition. */
function withoutReady({ status, ...rest }: Answer) {
  const conditions = Array.isArray(status?.conditions) ? status.conditions.filter(({ type }) => type !== "Ready") : [];
  return { ...rest, status: { ...status, conditions } };
}
