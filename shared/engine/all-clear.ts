// Most alarms watch a metric that is emitted only while something is wrong, so that a healthy fleet is not billed for
// it. CloudWatch, though, fills a gap in the periods that it evaluates with older points. Scattered failures would
// add up, and an alarm would clear late. An alarm on a grouped query cannot FILL, so each series that has crossed a
// threshold gets a real zero at every tick for a while. Alarms take the maximum, so a zero hides no failure.

import { State } from "../aws/state.ts";
import { messageOf } from "../errors.ts";
import type { Deployment } from "../fleet/deployment.ts";
import type { Controller } from "../sdk/definition.ts";
import { canaryAlarm, runtimeAlarms } from "../telemetry/catalog.ts";
import { logger } from "../telemetry/log.ts";
import { pendingPeaks, publishZero, type Series } from "../telemetry/metrics.ts";
import { clock } from "../time.ts";

/** Further back than CloudWatch reads, which is a few periods beyond the three that an alarm may evaluate. */
export const CLEAR_FOR_INTERVALS = 8;
/** In place of a cluster's name. */
const BREACHES = "~alarms";

type Breach = Series & { at: number };

/** Neither method throws: an alarm that clears late is no reason to repeat a message. */
export class AllClear {
  readonly #deployment: Pick<Deployment, "config" | "table">;
  readonly #controller: Controller;
  readonly #state: State;
  /** When this worker last stored each series. */
  readonly #stored = new Map<string, number>();

  constructor(deployment: Pick<Deployment, "config" | "table">, controller: Controller) {
    this.#deployment = deployment;
    this.#controller = controller;
    this.#state = new State(deployment.table, controller.name, BREACHES);
  }

  /** Remembers the series that are over a threshold in the metrics which are about to be flushed. */
  async noteBreaches(): Promise<void> {
    const at = clock.now();
    const breaches = [...runtimeAlarms, canaryAlarm, ...(this.#controller.alarms ?? [])].flatMap(
      ({ metric, threshold }) => pendingPeaks(metric).filter(({ peak }) => peak > threshold && threshold >= 0),
    );
    for (const { metric, dimensions } of breaches) {
      const id = JSON.stringify([metric.name, dimensions]);
      if (at - (this.#stored.get(id) ?? 0) < this.#intervalMs) continue;
      this.#stored.set(id, at);
      await this.#state.update<Breach>(id, () => ({ metric, dimensions, at })).catch(logFailure);
    }
  }

  async tick(): Promise<void> {
    const isRecent = ({ at }: Breach) => clock.now() - at < CLEAR_FOR_INTERVALS * this.#intervalMs;
    for (const [id, breach] of (await this.#state.list<Breach>().catch(logFailure)) ?? []) {
      if (isRecent(breach)) publishZero(this.#deployment.config.name, breach);
      else await this.#state.update<Breach>(id, (now) => (now && isRecent(now) ? now : undefined)).catch(logFailure);
    }
  }

  get #intervalMs(): number {
    return this.#deployment.config.sweepInterval * 1000;
  }
}

function logFailure(error: unknown): undefined {
  logger.warn("could not keep track of alarms", { error: messageOf(error) });
}
