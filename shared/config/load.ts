import { closeSync, openSync, readSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, resolve } from "node:path";
import { closest, distance } from "fastest-levenshtein";
import { LineCounter, parseAllDocuments } from "yaml";
import type { z } from "zod";
import { messageOf, UsageError } from "../errors.ts";
import type { Path } from "./fields.ts";
import { type Config, configSchema } from "./schema.ts";

const MAX_BYTES = 1024 * 1024;
// Each alias counts by the aliases inside it, so a fleet may reuse an anchor freely while a bomb is refused.
const MAX_ALIASES = 5000;

/** What pasting leaves behind. The parser's own messages would point away from the cause. */
const PASTED = [
  [/^```/m, "a Markdown code fence; remove it"],
  [/(?<=^ *|:)\u00a0/m, "a no-break space; replace it with a plain one"],
] as const;

export class ConfigError extends UsageError {
  readonly problems: string[];

  constructor(file: string, problems: string[]) {
    super(problems.map((problem) => `${file}: ${problem}`).join("\n"));
    this.problems = problems;
  }
}

export function loadConfig(file: string): Config {
  return parseConfig(parseYaml(readText(file), file), file);
}

/** Checks a configuration that is already data. Paths in it are relative to `file`. */
export function parseConfig(data: unknown, file: string): Config {
  const result = configSchema.safeParse(data);
  if (!result.success) throw new ConfigError(file, [...new Set(result.error.issues.flatMap(describe))]);
  for (const cluster of result.data.clusters) {
    cluster.kubeconfig &&= resolve(dirname(file), cluster.kubeconfig.replace(/^~(?=\/)/, homedir()));
  }
  return result.data;
}

function readText(file: string): string {
  // Read with a limit instead of asking for the size, which a pipe does not have.
  const buffer = Buffer.alloc(MAX_BYTES + 1);
  let length = 0;
  try {
    const descriptor = openSync(file, "r");
    try {
      for (let read = 1; read > 0 && length < buffer.length; length += read) {
        read = readSync(descriptor, buffer, length, buffer.length - length, null);
      }
    } finally {
      closeSync(descriptor);
    }
  } catch (error) {
    const missing = (error as NodeJS.ErrnoException).code === "ENOENT";
    throw new ConfigError(file, [missing ? "no such file; create it, or name another" : messageOf(error)]);
  }
  if (length > MAX_BYTES) throw new ConfigError(file, ["is larger than 1 MB; is it the right file?"]);

  const encoding = { fffe: "utf-16le", feff: "utf-16be" }[buffer.toString("hex", 0, 2)] ?? "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(buffer.subarray(0, length)).replace(/\r\n?/g, "\n");
  } catch {
    throw new ConfigError(file, [`is not valid ${encoding.toUpperCase()} text; save it as UTF-8`]);
  }
}

function parseYaml(source: string, file: string): unknown {
  if (source.includes("\0")) throw new ConfigError(file, ["holds NUL bytes; save it as UTF-8 text"]);
  const lineCounter = new LineCounter();
  const documents = parseAllDocuments(source, { merge: true, prettyErrors: false, lineCounter, logLevel: "error" });
  const problems = documents.flatMap(({ errors, warnings }) => [...errors, ...warnings]).slice(0, 20);
  if (problems.length > 0) {
    for (const [pattern, cause] of PASTED) {
      const at = source.search(pattern);
      if (at >= 0) throw new ConfigError(file, [`line ${lineCounter.linePos(at).line}: ${cause}`]);
    }
    throw new ConfigError(
      file,
      problems.map(({ pos, message }) => `line ${lineCounter.linePos(pos[0]).line}: ${message}`),
    );
  }
  let values: unknown[];
  try {
    values = documents.map((each) => each.toJS({ maxAliasCount: MAX_ALIASES })).filter((value) => value !== null);
    JSON.stringify(values); // Throws for an anchor that holds its own alias.
  } catch (error) {
    throw new ConfigError(file, [`its anchors and aliases cannot be expanded: ${messageOf(error).split("\n")[0]}`]);
  }
  if (values.length === 0) throw new ConfigError(file, ["is empty; it needs at least a list of clusters"]);
  if (values.length > 1) throw new ConfigError(file, ["holds several YAML documents; keep one"]);
  return withoutAnchorHolders(values[0]);
}

/** Top-level keys that start with `x-` are a place to define anchors. */
function withoutAnchorHolders(value: unknown): unknown {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).filter(([key]) => !key.startsWith("x-")));
}

function describe(issue: z.core.$ZodIssue): string[] {
  if (issue.code !== "unrecognized_keys") return [`${formatPath(issue.path)}: ${issue.message}`];
  const known = issue.message.split(",");
  return issue.keys.map((key) => {
    const nearest = known.find((each) => each.toLowerCase() === key.toLowerCase()) ?? closest(key.slice(0, 80), known);
    const close = distance(key.slice(0, 80).toLowerCase(), nearest.toLowerCase()) <= Math.max(2, nearest.length / 2);
    const fix = close ? `did you mean "${nearest}"?` : `the keys here are ${known.join(", ")}`;
    return `${formatPath([...issue.path, key])}: unknown key; ${fix}`;
  });
}

function formatPath(path: Path): string {
  const part = (key: PropertyKey) =>
    typeof key === "string" && /^[\w-]{1,80}$/.test(key) ? `.${key}` : `[${JSON.stringify(key).slice(0, 80)}]`;
  return path.map(part).join("").replace(/^\./, "") || "the top level";
}
