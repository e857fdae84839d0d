// Finds, compiles and runs a file of the operator's own.

import { existsSync, realpathSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { homedir } from "node:os";
import { dirname, join, relative, resolve } from "node:path";
import { compileFunction, runInNewContext } from "node:vm";
import { type BuildFailure, type BuildOptions, buildSync } from "esbuild";
import { messageOf, UsageError } from "../../shared/errors.ts";
import { digest } from "../../shared/ids.ts";
import * as sdk from "../../shared/sdk.ts";
import { addSourceMap, framesOf } from "../../shared/telemetry/stack.ts";
import { packagePath } from "../root.ts";

export const SDK = "outboard-k8s/controller";
const LOAD_TIMEOUT_MS = 10_000;

export class BadController extends UsageError {}

/** What the CLI's build and a function's have in common, so that a mistake shows before a deployment. */
export const BUILD_OPTIONS = {
  bundle: true,
  write: false,
  platform: "node",
  target: "node24",
  format: "cjs",
  // The ES module builds are the ones that can be shaken.
  mainFields: ["module", "main"],
  // A controller may use our own dependencies, such as zod, without installing them again.
  nodePaths: [packagePath("node_modules"), dirname(packagePath())],
  logLevel: "silent",
  // Otherwise the first request would wait for the ES module loader to start.
  supported: { "dynamic-import": false },
  // Some packages find their own files by this, which CommonJS lacks.
  define: {
    "import.meta.url": "__importMetaUrl",
    "import.meta.filename": "__filename",
    "import.meta.dirname": "__dirname",
  },
  banner: { js: 'var __importMetaUrl = require("node:url").pathToFileURL(__filename).href;' },
} as const satisfies BuildOptions;

/** The file that a path or a package's name means. */
export function resolveSource(source: string, dir: string): string {
  const path = resolve(dir, source.replace(/^~(?=\/)/, homedir()));
  if (existsSync(path) && statSync(path).isFile()) return realpathSync(path);
  try {
    const stdin = { contents: `import ${JSON.stringify(existsSync(path) ? path : source)}`, resolveDir: dir };
    const { metafile } = buildSync({ ...BUILD_OPTIONS, stdin, absWorkingDir: dir, external: [SDK], metafile: true });
    const found = metafile.inputs["<stdin>"]?.imports.find(({ external }) => !external);
    if (found) return realpathSync(resolve(dir, found.path));
  } catch (error) {
    if ((error as BuildFailure).errors?.[0]?.location?.file !== "<stdin>")
      throw new BadController(`${source}: ${describeFailure(error)}`);
  }
  throw new BadController(`${source}: there is no such file in ${dir}, and no such package is installed`);
}

export interface Module {
  exported: unknown;
  /** Where the files that it names may be: beside it, or beside a file of its package that uses the SDK. */
  dirs: string[];
  /** A digest of its compiled code. */
  revision: string;
  /** The files that it was compiled from, apart from installed packages. */
  sources: string[];
}

export function loadModule(file: string): Module {
  const dir = dirname(file);
  const shown = relative(process.cwd(), file);
  const { code, map, ...found } = compile(file, shown);
  const required = createRequire(file);
  const module = { exports: {} as { default?: unknown } };
  const require = (id: string): unknown => (id === SDK ? sdk : required(id));
  try {
    const filename = `${file}.cjs`;
    addSourceMap(filename, () => map);
    const run = compileFunction(code, ["module", "exports", "require", "__filename", "__dirname"], { filename });
    runInNewContext(
      "run()",
      { run: () => run(module, module.exports, require, file, dir) },
      { timeout: LOAD_TIMEOUT_MS },
    );
  } catch (error) {
    const hangs = (error as NodeJS.ErrnoException | undefined)?.code === "ERR_SCRIPT_EXECUTION_TIMEOUT";
    if (hangs) throw new BadController(`${shown}: loading it takes over ${LOAD_TIMEOUT_MS / 1000} s`);
    const [frame] = framesOf(error);
    throw new BadController(`${shown}: loading it threw: ${messageOf(error)}${frame ? `, ${frame}` : ""}`);
  }
  // The compiler's comments name files by paths that depend on where packages are installed.
  const revision = digest(code.replace(/^\/\/ .*$/gm, ""), 12);
  return { exported: "default" in module.exports ? module.exports.default : module.exports, ...found, revision };
}

function compile(file: string, shown: string) {
  const dir = dirname(file);
  try {
    const { outputFiles, metafile } = buildSync({
      ...BUILD_OPTIONS,
      entryPoints: [file],
      absWorkingDir: dir,
      external: [SDK],
      metafile: true,
      ...{ sourcemap: "external", sourcesContent: false, outdir: dir },
    });
    const users = Object.entries(metafile.inputs).filter(([, { imports }]) => imports.some(({ path }) => path === SDK));
    return {
      code: outputFiles.find(({ path }) => !path.endsWith(".map"))?.text ?? "",
      map: outputFiles.find(({ path }) => path.endsWith(".map"))?.text ?? "",
      sources: Object.keys(metafile.inputs).flatMap((path) => (path.includes("node_modules/") ? [] : join(dir, path))),
      dirs: [...new Set([dir, ...users.map(([path]) => dirname(join(dir, path)))])],
    };
  } catch (error) {
    throw new BadController(`${shown}: ${describeFailure(error)}`);
  }
}

export function describeFailure(error: unknown): string {
  const [first, ...others] = (error as BuildFailure).errors ?? [];
  if (!first) return messageOf(error);
  const at = first.location ? ` at ${first.location.file}:${first.location.line}:${first.location.column + 1}` : "";
  return `it does not compile${at}: ${first.text}${others.length > 0 ? ` (and ${others.length} more)` : ""}`;
}
