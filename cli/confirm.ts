import { createInterface } from "node:readline";
import { say } from "../shared/terminal.ts";

/** Shows what is about to happen, and throws unless the operator agrees. */
export async function confirm(what: string, otherwise = "nothing was changed"): Promise<void> {
  say(what);
  process.stderr.write("Go on? [y/N] ");
  for await (const line of createInterface({ input: process.stdin })) {
    if (/^y(es)?$/i.test(line.trim())) return;
    break;
  }
  throw new Error(otherwise);
}
