import { readFileSync, statSync } from "node:fs";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";

export const MB = 1024 * 1024;

/** Reads a file as a browser would decode it. The message of an error is meant to follow the file's name. */
export function readText(file: string, maxBytes: number): string {
  if (statSync(file).size > maxBytes) throw new Error(`is larger than ${maxBytes / MB} MB; is it the right file?`);
  const text = legacyHookDecode(readFileSync(file));
  if (/[\0\ufffd]/.test(text)) throw new Error("is not valid UTF-8 text; save it as UTF-8");
  return text;
}

export function isMissingFile(error: unknown): boolean {
  return (error as NodeJS.ErrnoException).code === "ENOENT";
}
