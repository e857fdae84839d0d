import { clock, pause } from "../../shared/time.ts";

/** Asks until the answer is truthy, and returns it. */
export async function until<T>(
  what: string,
  probe: () => T | Promise<T>,
  { timeoutMs = 120_000, everyMs = 50 } = {},
): Promise<NonNullable<T>> {
  for (const deadline = clock.now() + timeoutMs; clock.now() < deadline; await pause(everyMs)) {
    const value = await probe();
    if (value) return value;
  }
  throw new Error(`gave up waiting until ${what}`);
}

/** Holds one caller at a point until the test lets it go. */
export function gate() {
  const [reached, opened] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  let used = false;
  return {
    reached: reached.promise,
    open: opened.resolve,
    /** Holds the first caller only, and tells it so. */
    async hold() {
      if (used) return false;
      used = true;
      reached.resolve();
      await opened.promise;
      return true;
    },
  };
}
