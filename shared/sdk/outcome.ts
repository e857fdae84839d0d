// How the work on one key ends.
import { SkippedByDryRun, Waiting } from "../errors.ts";

export type Outcome =
  | { is: "done" }
  /** Nothing failed. `error` says what is being waited for. */
  | { is: "again"; delaySeconds?: number | undefined; error?: unknown }
  | { is: "retry"; error: unknown }
  | { is: "terminal"; error: unknown };

export const done: Outcome = { is: "done" };

/**
 * Reconciles the key again after that many seconds, which may be days. Without a delay, the wait grows each time.
 * With a `cause`, the object is not Ready meanwhile.
 */
export function again(delaySeconds?: number, cause?: Error): Outcome {
  if (delaySeconds !== undefined && !Number.isFinite(delaySeconds)) {
    throw new TypeError(`again takes a number of seconds, not ${JSON.stringify(delaySeconds)}`);
  }
  return { is: "again", delaySeconds, ...(cause && { error: cause }) };
}

/** Retrying cannot help. A change to the object, or a sweep, brings the key back. */
export const terminal = (error: unknown): Outcome => ({ is: "terminal", error });

/** What a throw means: a retry, unless the error only says to wait. */
export function failed(error: unknown): Outcome {
  if (error instanceof SkippedByDryRun) return done;
  return isOutcome(error) ? error : { is: error instanceof Waiting ? "again" : "retry", error };
}

export function isOutcome(value: unknown): value is Outcome {
  return /^(done|again|retry|terminal)$/.test(String((value as { is?: unknown } | null | undefined)?.is));
}

/** The outcome of a controller's function, however it ends. */
export async function outcomeOf(run: () => unknown): Promise<Outcome> {
  try {
    const returned = await run();
    return isOutcome(returned) ? returned : done;
  } catch (error) {
    return failed(error);
  }
}

/** An error that says how the object's Warning Event and `Ready` condition should read. */
export class ReconcileError extends Error {
  /** One word in CamelCase, such as `QuotaExceeded`. */
  readonly reason: string;
  /** The way out. */
  readonly fix: string | undefined;

  constructor(message: string, options: ErrorOptions & { reason: string; fix?: string | undefined }) {
    super(message, options);
    this.reason = options.reason;
    this.fix = options.fix;
  }
}
