// Vitest's `describe` and `test`, for a file whose tests `npm run sabotage` also runs, against a sabotaged product.
import * as vitest from "vitest";

let collected: Map<string, () => Promise<unknown>> | undefined;

/** Gives the tests of the file that `load` imports, by name, and registers none of them. */
export async function collect(load: () => Promise<unknown>) {
  const tests = new Map();
  collected = tests;
  await load().finally(() => {
    collected = undefined;
  });
  return tests;
}

export const describe = (name: string, body) => (collected ? body() : vitest.describe(name, body));

export function test(name: string, body) {
  if (collected) collected.set(name, body);
  else vitest.test(name, body);
}

test.each = (cases: unknown[][]) => (name: string, body) => {
  for (const values of cases) test(name.replace("%s", String(values[0])), () => body(...values));
};
