// What the commands `soak` and `simulate` share: their options, and the sums of their seeds.
import { parseArgs } from "node:util";
import { table } from "../../shared/terminal.ts";

export class Totals {
  allocations = 0;
  readonly chances: Record<string, number> = {};
  readonly faults: Record<string, number> = {};

  add({ allocations = 0, chances = {}, faults = {} }): void {
    this.allocations += allocations;
    for (const [total, counts] of [
      [this.chances, chances],
      [this.faults, faults],
    ])
      for (const [name, count] of Object.entries(counts)) total[name] = (total[name] ?? 0) + count;
  }

  print(): void {
    console.log(`\n${table(["CLAIM: WHAT COULD HAVE BROKEN IT", "CHANCES"], Object.entries(this.chances).sort())}`);
    console.log(`\n${table(["FAULT", "TIMES"], Object.entries(this.faults).sort())}`);
  }
}

/** Each option is a whole number. A wrong one ends the process with the usage. */
export function readOptions<T extends object>(defaults: T): T {
  const names = Object.keys(defaults);
  try {
    const { values } = parseArgs({ options: Object.fromEntries(names.map((name) => [name, { type: "string" }])) });
    const given = Object.entries(values).map(([name, text]) => {
      if (/^[1-9]\d{0,14}$/.test(text)) return [name, Number(text)];
      throw new Error(`--${name} takes a whole number above 0, not ${JSON.stringify(text)}`);
    });
    return { ...defaults, ...Object.fromEntries(given) };
  } catch (error) {
    console.error(`${error.message}\nThe options are ${names.map((name) => `--${name} N`).join(", ")}.`);
    process.exit(2);
  }
}
