import { SWEEP } from "../../shared/sdk/key.ts";
import type { FleetContext } from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";

const SMALL_FLEET = 10;
const WINDOW_SECONDS = 10;

/**
 * Asks for a sweep that begins no sooner than that. Each sweep reads every cluster, so if a large fleet lost its network
 * and each cluster asked for its own, the work would grow with the square of the fleet. There they share one.
 */
export function sweepSoon({ clusters, enqueue, once, state }: FleetContext, delaySeconds: number): Promise<void> {
  if (clusters.length <= SMALL_FLEET) return enqueue([SWEEP], delaySeconds);
  const now = clock.now() / 1000;
  const due = Math.ceil((now + delaySeconds) / WINDOW_SECONDS) * WINDOW_SECONDS;
  return once(`sweep at ${due}`, async () => {
    if (((await state.get<number>("sweepAt")) ?? 0) >= due) return;
    await enqueue([SWEEP], due - now);
    await state.update<number>("sweepAt", (known = 0) => Math.max(known, due));
  });
}
