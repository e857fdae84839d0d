// The released tree, taken from git, so that a benchmark can run it beside this one.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { packagePath } from "../../infra/root.ts";
import { cacheDir } from "../../infra/toolchain/tools.mjs";
import { digest } from "../../shared/ids.ts";

const RELEASED = "5c35e9d";

/** The folder that holds the released tree. It uses this checkout's packages, so that only our own code differs. */
export function releasedTree(commit = RELEASED): string {
  const dir = join(cacheDir(), `released-${commit}-${digest(packagePath(), 8)}`);
  if (existsSync(dir)) return dir;
  mkdirSync(cacheDir(), { recursive: true });
  const draft = mkdtempSync(`${dir}-`);
  try {
    execFileSync("tar", ["-x", "-C", draft], { input: archive(commit) });
    symlinkSync(packagePath("node_modules"), join(draft, "node_modules"));
    renameSync(draft, dir);
  } catch (error) {
    rmSync(draft, { recursive: true, force: true });
    // Another process may have got there first.
    if (!existsSync(dir)) throw error;
  }
  return dir;
}

function archive(commit: string): Buffer {
  try {
    return execFileSync("git", ["archive", commit], { cwd: packagePath(), maxBuffer: 1e9, stdio: "pipe" });
  } catch (cause) {
    throw new Error(`git cannot give the released commit ${commit}; in a shallow clone, run git fetch --unshallow`, {
      cause,
    });
  }
}

/** A module of the released tree, as in `(await importReleased("infra/testing/world.ts")).World`. */
export function importReleased(path: string, commit = RELEASED) {
  return import(pathToFileURL(join(releasedTree(commit), path)).href);
}
