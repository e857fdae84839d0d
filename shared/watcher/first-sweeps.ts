// A watcher that starts without checkpoints, as after a deployment, asks for a sweep of every cluster. Every function is
// cold then, and all at once they would exceed Parameter Store's reads. So in a large fleet those sweeps take turns.
import type { Config } from "../config/schema.ts";
import type { Hint } from "../engine/hint.ts";
import { sweepDelays } from "../engine/sweep.ts";
import { SWEEP } from "../sdk/key.ts";
import { clock } from "../time.ts";

/** A gap that is found later than this after the start is one cluster's own. */
const STARTING_MS = 30_000;
/** A small fleet's sweeps are all due within this, and are not held back. */
const BRIEF_SECONDS = 3;

export class FirstSweeps {
  readonly #startedAt = clock.now();
  readonly #delays: Map<string, number>;
  readonly #due = new Map<string, number>();

  constructor({ clusters, sweepInterval }: Config) {
    const delays = sweepDelays(clusters.length, clusters.length > sweepInterval ? sweepInterval : 0);
    this.#delays = new Map(clusters.map(({ name }, i) => [name, delays[i] ?? 0]));
  }

  noteGap(cluster: string): void {
    const [seconds = 0, isStarting] = [this.#delays.get(cluster), clock.now() - this.#startedAt < STARTING_MS];
    if (isStarting && seconds > BRIEF_SECONDS) this.#due.set(cluster, this.#startedAt + 1000 * seconds);
  }

  readonly paced = (hint: Hint): Hint => {
    const notBefore = this.#due.get(hint.cluster) ?? 0;
    return hint.kind === SWEEP.kind && notBefore > clock.now() ? { ...hint, notBefore } : hint;
  };
}
