// Keeps our own bundles between runs, since building one takes a second. Each is used only while every file that
// went into it is untouched.
import { mkdirSync, readFileSync, renameSync, statSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { digest, randomId } from "../../shared/ids.ts";
import { packagePath } from "../root.ts";

interface Kept {
  inputs: string[];
  stamp: string;
  text: string;
}

const fileOf = (source: string) => packagePath("node_modules", ".cache", "outboard", `${digest(source)}.json`);

/** npm gives every file one modification time, but cannot set the time of its last change. */
const changedAt = (inputs: string[]) =>
  [import.meta.filename.replace("-cache", ""), ...inputs.map((input) => packagePath(input))].map(
    (file) => statSync(file).ctimeMs,
  );

export function cachedBundle(source: string): string | undefined {
  try {
    const { inputs, stamp, text }: Kept = JSON.parse(readFileSync(fileOf(source), "utf8"));
    return stamp === digest(changedAt(inputs)) ? text : undefined;
  } catch {
    return undefined;
  }
}

export function keepBundle(source: string, text: string, inputs: string[], buildBegan: number): void {
  try {
    const times = changedAt(inputs);
    if (times.some((time) => time >= buildBegan)) return;
    const [file, draft] = [fileOf(source), `${fileOf(source)}.${randomId()}`];
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(draft, JSON.stringify({ inputs, stamp: digest(times), text } satisfies Kept));
    renameSync(draft, file);
  } catch {
    // A package that may not be written to only builds more slowly.
  }
}
