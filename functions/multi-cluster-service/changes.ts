// Writing only differences, and making sure of them.
import { isDeepStrictEqual } from "node:util";
import { again, isAlreadyExists, isStale, type Outcome, WriteConflict } from "../../shared/sdk.ts";

const MAX_PASSES = 5;

/** Whether the item already has these fields. The table keeps no undefined values, so they count as absent. */
export function holds(item: object | undefined, fields: object): boolean {
  const stored = new Map(Object.entries(item ?? {}));
  const plain = (value: unknown) => JSON.parse(JSON.stringify(value ?? null));
  const same = ([key, value]: [string, unknown]) => isDeepStrictEqual(plain(stored.get(key)), plain(value));
  return item !== undefined && Object.entries(fields).every(same);
}

/** Another writer got there first, so there is something new to read. */
export function lostRace(error: unknown): boolean {
  return error instanceof WriteConflict || isStale(error) || isAlreadyExists(error);
}

/**
 * Repeats a pass until it writes nothing. Preconditions alone are not enough: a rival that read later and found
 * nothing to do leaves no trace for an older write to fail on. So whoever writes looks again.
 */
export async function untilSettled(pass: (first: boolean) => Promise<Outcome | "wrote">): Promise<Outcome> {
  for (let i = 0; i < MAX_PASSES; i++) {
    try {
      const result = await pass(i === 0);
      if (result !== "wrote") return result;
    } catch (error) {
      if (!lostRace(error)) throw error;
    }
  }
  return again(1);
}
