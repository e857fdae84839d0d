import { isDeepStrictEqual } from "node:util";

/** The paths, down to that depth, at which two JSON values differ. A list counts as one value. */
export function differences(a: unknown, b: unknown, depth: number): string[][] {
  if (isDeepStrictEqual(a, b)) return [];
  const isMap = (value: unknown) => value === undefined || (typeof value === "object" && !Array.isArray(value));
  if (!isMap(a) || !isMap(b) || depth === 0) return [[]];
  const [left, right] = [new Map(Object.entries(a ?? {})), new Map(Object.entries(b ?? {}))];
  const keys = [...new Set([...left.keys(), ...right.keys()])].sort();
  return keys.flatMap((key) => differences(left.get(key), right.get(key), depth - 1).map((path) => [key, ...path]));
}
