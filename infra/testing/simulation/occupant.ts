// A simulation replaces the clock of its whole process, so only one can run at a time.
import type { Measurement } from "./telemetry.ts";

/** Told of each simulation's metrics when it ends. */
export const onSamples = new Set<(samples: Measurement[]) => void>();

let leave: (() => void) | undefined;

/** Gives the function that stops this simulation, if it is still the one that runs. */
export function occupy(onStop: () => void): () => void {
  leave = onStop;
  return () => void (leave === onStop && stopSimulation());
}

export function stopSimulation(): void {
  leave?.();
  leave = undefined;
}
