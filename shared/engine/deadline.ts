// How an invocation's time is divided between the controller and the engine.
import { clock } from "../time.ts";
import type { Deadline } from "./contexts.ts";
import { Stopped } from "./gate.ts";

/** Counted back from the function's timeout: work is told to stop, is given up on, and has been reported. */
const BEFORE_END_MS = { stop: 6000, revoke: 4000, report: 1500 };
/** Allows for clocks that differ between invocations. */
const LEASE_MARGIN_MS = 1000;

export class Budget {
  /** For the controller's code, and for what the engine writes to a cluster afterwards. */
  readonly work: Deadline;
  readonly reports: Deadline;
  /** Aborts when the engine stops waiting for code that ignores its signal. */
  readonly overdue: AbortSignal;
  /** In epoch milliseconds. Lambda has ended the invocation by then. */
  readonly leasesUntil: number;
  readonly #startedAt = clock.now();
  readonly #cancels: (() => void)[] = [];

  constructor(remainingMs: number) {
    const endsAt = this.#startedAt + remainingMs;
    const [stopAt, revokeAt, reportAt] = [
      endsAt - BEFORE_END_MS.stop,
      endsAt - BEFORE_END_MS.revoke,
      endsAt - BEFORE_END_MS.report,
    ];
    this.work = { signal: this.#abortAt(stopAt), stopAt, revokeAt };
    this.reports = { signal: this.#abortAt(reportAt), stopAt: reportAt, revokeAt: reportAt };
    this.overdue = this.#abortAt(revokeAt);
    this.leasesUntil = endsAt + LEASE_MARGIN_MS;
  }

  /** The share of the controller's time that has gone, from 0 to 1. */
  get used(): number {
    return Math.min(1, (clock.now() - this.#startedAt) / Math.max(1, this.work.stopAt - this.#startedAt));
  }

  get seconds(): number {
    return Math.round((this.work.stopAt - this.#startedAt) / 1000);
  }

  end(): void {
    for (const cancel of this.#cancels) cancel();
  }

  #abortAt(time: number): AbortSignal {
    const timeout = new AbortController();
    const abort = () => timeout.abort(new Stopped("the invocation ran out of time"));
    this.#cancels.push(clock.after(time - clock.now(), abort));
    return timeout.signal;
  }
}
