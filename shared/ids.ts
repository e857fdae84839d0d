import { createHash, randomBytes } from "node:crypto";

export function randomId(): string {
  return randomBytes(8).toString("hex");
}

/** A stable, short name for any JSON value. */
export function digest(value: unknown, length = 16): string {
  return createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, length);
}
