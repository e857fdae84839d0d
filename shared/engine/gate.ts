// The one check that every effect passes: on a cluster, the table, `state`, the queue, the bus or AWS.
import { SkippedByDryRun, Waiting } from "../errors.ts";
import type { Log } from "../telemetry/log.ts";
import { clock } from "../time.ts";
import { Work } from "./work.ts";

/** The work was told to stop, or has ended and has given back its lease. */
export class Stopped extends Waiting {}

export interface Entitlement {
  /** Aborts when the work has to stop. */
  signal: AbortSignal;
  /** In epoch milliseconds: when the signal is due, and when the engine stops waiting for the work. */
  stopAt: number;
  revokeAt: number;
  dryRun: boolean;
  /** Throws while the work is paused. */
  checkPause(): Promise<unknown>;
  /** Throws in a canary, where that does not serve. */
  checkVersion?(): Promise<unknown> | undefined;
  log: Log;
}

export class Gate {
  readonly #entitlement: Entitlement;

  constructor(entitlement: Entitlement) {
    this.#entitlement = entitlement;
  }

  /** Throws once the lease is gone. It goes by the clock, since the timers of a frozen process fire late. */
  assertLeased(): void {
    if (Work.current()?.hasEnded || clock.now() >= this.#entitlement.revokeAt)
      throw new Stopped("the reconcile had ended before this write; await every call that it makes");
  }

  readonly throwIfStopped = async (): Promise<void> => {
    this.#assertRunning();
    await this.#entitlement.checkPause();
    this.#assertRunning();
  };

  /** For an effect outside the table. False in a dry run. */
  readonly mayWrite = async (action: string, fields: object = {}): Promise<boolean> => {
    await this.#entitlement.checkVersion?.();
    await this.throwIfStopped();
    return this.#isReal(action, fields);
  };

  /**
   * For the table. Work that was told to stop may still store how far it got, until its lease is gone. An AWS event
   * cannot be had again, so it may be stored during a pause.
   */
  async mayStore(partition: string, evenInDryRun: boolean): Promise<boolean> {
    await this.#entitlement.checkVersion?.();
    if (!Work.current()?.isEvent) await this.#entitlement.checkPause();
    this.assertLeased();
    return evenInDryRun || this.#isReal("store an item", { partition });
  }

  /** For a request that is about to leave the process, and so cannot wait for the table. */
  assertMayWrite(action: string): void {
    this.#assertRunning();
    if (!this.#isReal(action, {})) throw new SkippedByDryRun();
  }

  #assertRunning(): void {
    const { signal, stopAt } = this.#entitlement;
    signal.throwIfAborted();
    if (clock.now() >= stopAt) throw new Stopped("the invocation ran out of time");
    this.assertLeased();
  }

  #isReal(action: string, fields: object): boolean {
    const { dryRun, log } = this.#entitlement;
    if (dryRun) log.info("dry run: would write", { action, ...fields });
    return !dryRun;
  }
}
