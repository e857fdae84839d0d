import type { Scheduler } from "../scheduler.ts";
import { awsError } from "./call.ts";

/** So many calls in any one second. */
export class RateLimit {
  /** How many calls were refused. */
  throttled = 0;
  readonly #scheduler: Scheduler;
  readonly #perSecond: number;
  #taken: number[] = [];

  constructor(scheduler: Scheduler, perSecond: number) {
    this.#scheduler = scheduler;
    this.#perSecond = perSecond;
  }

  take(): void {
    const { now } = this.#scheduler;
    this.#taken = this.#taken.filter((at) => at > now - 1000);
    if (this.#taken.length < this.#perSecond) return void this.#taken.push(now);
    this.throttled++;
    throw awsError("ThrottlingException", "Rate exceeded");
  }
}
