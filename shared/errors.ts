import { withoutSecrets } from "./concealed.ts";

/** The work cannot go on yet, and that is nobody's fault. It is tried again without counting as a failure. */
export class Waiting extends Error {
  /** What the operator can do if the wait goes on. */
  readonly fix: string | undefined;

  constructor(message: string, options?: ErrorOptions & { fix?: string }) {
    super(message, options);
    this.fix = options?.fix;
  }
}

/** A mistake in what the operator typed or configured. */
export class UsageError extends Error {}

export function messageOf(error: unknown): string {
  if (!(error instanceof Error)) return withoutSecrets(String(error));
  // Node reports a refused connection to a name with several addresses as an AggregateError with no message.
  if (error instanceof AggregateError && !error.message) return error.errors.map(messageOf).join("; ");
  return withoutSecrets(error.message || error.name);
}

/** Ends a reconcile at a call that a dry run cannot make, since the code after it would need the answer. */
export class SkippedByDryRun extends Error {}
