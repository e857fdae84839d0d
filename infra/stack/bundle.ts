// Turns entry points into the functions' assets.

import { chmodSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join, relative } from "node:path";
import { type BuildOptions, buildSync } from "esbuild";
import { CONFIG_FILE } from "../../shared/config/deployed.ts";
import type { Config } from "../../shared/config/schema.ts";
import { digest } from "../../shared/ids.ts";
import { HEALTH_CONTROLLER } from "../../shared/names.ts";
import type { Controller } from "../../shared/sdk/definition.ts";
import { SOURCE_MAP_FILE } from "../../shared/telemetry/stack.ts";
import { BadController, BUILD_OPTIONS, describeFailure, SDK } from "../controllers/module.ts";
import { bundledFilesOf, type Registered } from "../controllers/registry.ts";
import { packagePath } from "../root.ts";
import { cachedBundle, keepBundle } from "./bundle-cache.ts";
import type { DeferredValues } from "./tokens.ts";

export const HANDLER = "index.handler";
/** esbuild needs a folder to relate paths to, though it writes nothing. */
const OUT_DIR = "unwritten";

export interface Entry {
  name: string;
  /** The entry point's code. */
  source: string;
  /** The operator's controller in it, if any. Its code may have changed whenever that was loaded again. */
  custom?: Controller | undefined;
  /** It runs no reconciler, and so never loads the EC2 client, which is half of a bundle. */
  onlyWatches?: boolean;
  /** It gets a source map, whose paths start from this folder. */
  mappedTo?: string;
}

const from = (path: string) => `from ${JSON.stringify(path)};`;
const inPackage = (name: string, path: string): Entry => ({
  name,
  source: `export { handler } ${from(packagePath(path))}`,
});

export const WATCHER_ENTRY = { ...inPackage("watcher", "infra/entries/watcher.ts"), onlyWatches: true };
export const WEBHOOK_ENTRY = { ...inPackage("webhook", "infra/entries/webhook.ts"), onlyWatches: true };

export function entryOf(registered: Registered): Entry {
  const { controller, file, builtIn } = registered;
  if (controller.name === HEALTH_CONTROLLER) return inPackage(controller.name, "shared/clusters/handler.ts");
  const [handler, more] = builtIn
    ? ["controllerHandler", ""]
    : ["customHandler", `, __filename, ${JSON.stringify(bundledFilesOf(registered))}`];
  const source = `import controller ${from(file)}
import { ${handler} } ${from(packagePath("shared/engine/handler.ts"))}
export const handler = ${handler}(controller${more});`;
  return { name: controller.name, source, ...(!builtIn && { custom: controller, mappedTo: dirname(file) }) };
}

/** For the watcher and the webhook, which load the operator's watches apart from their own. */
export function watchesEntryOf({ controller, file }: Registered): Entry {
  const source = `export { default as controller } ${from(file)}
export { watchInThread } ${from(packagePath("shared/watcher/thread.ts"))}`;
  return { name: `${controller.name}-watches`, source, custom: controller };
}

const ours = new Map<string, string>();
const customs = new WeakMap<Controller, Map<string, string>>();
let workDir: string | undefined;

function cacheFor({ custom }: Entry): Map<string, string> {
  if (custom && !customs.has(custom)) customs.set(custom, new Map());
  return (custom && customs.get(custom)) ?? ours;
}

/**
 * Each entry becomes one CommonJS file with the SDK inside, so that what was tested is what runs. Entries that are
 * built together share the reading of the SDK, which is most of the work.
 */
export function buildBundles(entries: Entry[]): void {
  const missing = entries.filter((entry) => {
    const text = cacheFor(entry).get(entry.name) ?? (entry.custom ? undefined : cachedBundle(entry.source));
    if (text) cacheFor(entry).set(entry.name, text);
    return !text;
  });
  for (const alike of Map.groupBy(missing, ({ onlyWatches, mappedTo }) => `${onlyWatches} ${mappedTo}`).values()) {
    const began = Date.now();
    const { outputFiles, metafile } = build(alike);
    const inputs = Object.keys(metafile.inputs).filter((input) => !packagePath(input).startsWith(temporaryDir()));
    for (const { path, text } of outputFiles) {
      const entry = alike[Number.parseInt(basename(path), 10)];
      if (entry && path.endsWith(".map")) cacheFor(entry).set(`${entry.name}.map`, portableMap(text, entry));
      else if (entry) cacheFor(entry).set(entry.name, text);
      if (entry && !entry.custom) keepBundle(entry.source, text, inputs, began);
    }
  }
}

/** Without this machine's paths, which would change the asset from one machine to the next. */
export function portableMap(text: string, { mappedTo = "" }: Pick<Entry, "mappedTo">): string {
  const portable = (source: string) => {
    const file = packagePath(OUT_DIR, source);
    if (file.startsWith(packagePath("shared")) || file.startsWith(temporaryDir()) || source.includes(":"))
      return "outboard-k8s/";
    return file.includes("/node_modules/") ? "node_modules/" : relative(mappedTo, file);
  };
  const map: { sources: string[] } = JSON.parse(text);
  return JSON.stringify({ ...map, sources: map.sources.map(portable) });
}

export const SOURCE_MAPS = { sourcemap: "external", sourcesContent: false, outdir: OUT_DIR } satisfies BuildOptions;

export const BUNDLE_OPTIONS = {
  ...BUILD_OPTIONS,
  absWorkingDir: packagePath(),
  // The SDK has to be the copy that the runtime uses, whichever one a controller's package has installed.
  alias: { [SDK]: packagePath("shared/sdk.ts") },
  minifyWhitespace: true,
  minifySyntax: true,
  legalComments: "none",
  tsconfigRaw: {},
} satisfies BuildOptions;

function build(entries: Entry[]) {
  const [{ onlyWatches = false, mappedTo = "" } = {}] = entries;
  const entryPoints = entries.map(({ name, source }, i) => {
    const file = join(temporaryDir(), `${name}.js`);
    writeFileSync(file, source);
    return { in: file, out: String(i) };
  });
  try {
    return buildSync({
      ...BUNDLE_OPTIONS,
      entryPoints,
      external: onlyWatches ? ["@aws-sdk/client-ec2", "@aws-sdk/client-auto-scaling"] : [],
      metafile: true,
      outdir: OUT_DIR,
      ...(mappedTo && SOURCE_MAPS),
    });
  } catch (error) {
    throw new BadController(`a function could not be built: ${describeFailure(error)}`);
  }
}

export function bundle(entry: Entry): string {
  buildBundles([entry]);
  return cacheFor(entry).get(entry.name) ?? "";
}

/** Writes a function's asset. Its revision changes whenever its code or the configuration does. */
export function writeAsset(entry: Entry, config: Config, values: DeferredValues, others: Record<string, string> = {}) {
  const [code, map] = [bundle(entry), cacheFor(entry).get(`${entry.name}.map`)];
  const given = {
    "index.cjs": code,
    ...(map && { [SOURCE_MAP_FILE]: map }),
    [CONFIG_FILE]: JSON.stringify(config),
    ...others,
  };
  const files = Object.fromEntries(
    Object.entries(given).map(([name, text]) => [name, name.endsWith(".json") ? values.hide(text) : text]),
  );
  const revision = digest(files);
  const dir = join(temporaryDir(), revision);
  mkdirSync(dir, { recursive: true });
  for (const [name, text] of Object.entries(files)) {
    writeFileSync(join(dir, name), text);
    // The mode travels in the zip, and Lambda reads the file as another user. Only chmod ignores the umask.
    chmodSync(join(dir, name), 0o644);
  }
  return { dir, revision };
}

function temporaryDir(): string {
  if (workDir) return workDir;
  const dir = mkdtempSync(join(tmpdir(), "outboard-assets-"));
  process.once("exit", () => rmSync(dir, { recursive: true, force: true }));
  workDir = dir;
  return dir;
}
