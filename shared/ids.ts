import { createHash, randomBytes } from "node:crypto";

/** The port for randomness. The simulation replaces it with a seeded source. */
export const entropy = {
  /** From 0 up to 1. */
  random: (): number => Math.random(),
  id: (): string => randomBytes(8).toString("hex"),
};

export const randomId = () => entropy.id();

/** A stable, short name for any JSON value. */
export function digest(value: unknown, length = 16): string {
  return createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, length);
}
