import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";

/** A file of this package. The same module runs from a checkout and, one folder deeper, from `dist`. */
export function packagePath(...segments: string[]): string {
  const parent = dirname(import.meta.dirname);
  return join(existsSync(join(parent, "package.json")) ? parent : dirname(parent), ...segments);
}

export const packageVersion = (): string => JSON.parse(readFileSync(packagePath("package.json"), "utf8")).version;
