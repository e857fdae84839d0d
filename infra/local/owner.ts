import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { randomId } from "../../shared/ids.ts";
import { cacheDir } from "../toolchain/tools.mjs";

export const LOCAL_OWNER_PREFIX = "local/";

/** How a marker names an `outboard local` on this machine. Host names repeat and change, so the name is made once. */
export function localOwner(deployment: string): string {
  const file = join(cacheDir(), "machine");
  mkdirSync(cacheDir(), { recursive: true });
  try {
    writeFileSync(file, `${hostname()}-${randomId().slice(0, 6)}`, { flag: "wx" });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "EEXIST") throw error;
  }
  return `${LOCAL_OWNER_PREFIX}${readFileSync(file, "utf8")}/${deployment}`;
}
