import { fileURLToPath } from "node:url";
import type { ControllerSource } from "../../shared/config/canary.ts";
import { resolveSource } from "../controllers/module.ts";

type File = string | URL;

/** An entry of `controllers`. Paths are relative to the working directory. */
export type TestController = File | { use: File; canary?: { use: File; selector: string } };

const find = (file: File) => resolveSource(typeof file === "string" ? file : fileURLToPath(file), process.cwd());

export function sourceOf(given: TestController): ControllerSource {
  if (typeof given === "string" || given instanceof URL) return find(given);
  return { use: find(given.use), canary: given.canary && { ...given.canary, use: find(given.canary.use) } };
}
