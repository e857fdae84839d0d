// Turns an error's stack into places in the controller's own files. Node's own source map support would parse the map at
// every cold start, and this reads it only once something has failed.
import { SourceMap, type SourceMapping } from "node:module";

export const SOURCE_MAP_FILE = "index.cjs.map";
const MAX_FRAMES = 8;
/** Nobody is helped by a frame in Outboard or in a library. */
const NOT_THEIRS = /^(outboard-k8s|node_modules)\/|\/node_modules\//;

const maps = new Map<string, () => SourceMap>();

/** `load` gives the JSON of the source map for code that runs under this file name. */
export function addSourceMap(filename: string, load: () => string): void {
  let parsed: SourceMap | undefined;
  maps.set(filename, () => {
    parsed ??= new SourceMap(JSON.parse(load()));
    return parsed;
  });
}

/** Such as `at reconcile (widgets.ts:12:7)`, innermost first. */
export function framesOf(error: unknown): string[] {
  const stack = (error as Error | undefined)?.stack;
  const frames =
    typeof stack === "string" ? stack.matchAll(/^\s+at (?:async )?(?:(.+?) \()?(.+?):(\d+):(\d+)\)?$/gm) : [];
  const own = [...frames].flatMap(([, name, file = "", line, column]) => {
    const map = maps.get(file)?.();
    const entry: Partial<SourceMapping> = map?.findEntry(Number(line) - 1, Number(column) - 1) ?? {};
    const { originalSource: source, originalLine = 0, originalColumn = 0 } = entry;
    if (!source || NOT_THEIRS.test(source)) return [];
    const place = `${source}:${originalLine + 1}:${originalColumn + 1}`;
    return name ? `at ${name.replace(/^Object\./, "")} (${place})` : `at ${place}`;
  });
  return own.slice(0, MAX_FRAMES);
}
