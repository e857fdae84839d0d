import { clock, pause } from "../../shared/time.ts";

/** Repeats a check until it passes. When the time is up, it rejects with the last reason why not. */
export async function eventually<T>(check: () => Promise<T>, { timeoutMs = 90_000, everyMs = 200 } = {}) {
  for (const deadline = clock.now() + timeoutMs; ; await pause(everyMs)) {
    try {
      return await check();
    } catch (error) {
      if (clock.now() > deadline) throw error;
    }
  }
}
