// Reads YAML from users and clusters.
import { CORE_SCHEMA, loadAll, mergeTag, YAMLException } from "js-yaml";
import { MB } from "./text-file.ts";

const LIMITS = { maxDepth: 64, maxAliases: 10_000, maxTotalMergeKeys: 100_000 };
const schema = CORE_SCHEMA.withTags(mergeTag);

/** What editors and pasting leave behind. The parser's own message would point away from the cause. */
const CAUSES = [
  [/^```/m, "a Markdown code fence; remove it"],
  [/(?:^ *|:)\u00a0/m, "a no-break space; replace it with a plain one"],
  [/^[^#"'\n]*[:-] +\{\{/m, "a template's {{ }} that was not filled in"],
] as const;

export interface YamlRules {
  /** For the text, and again for its content with every alias expanded. */
  maxBytes: number;
  /** The last of a repeated key wins, as in kubectl. Such text may hold credentials, so no error quotes it. */
  kubernetes?: boolean;
}

/** For a kubeconfig, a manifest or a component's configuration. A kubeconfig of 1,500 EKS clusters fits. */
export const KUBERNETES_YAML: YamlRules = { maxBytes: 4 * MB, kubernetes: true };

/** The values of the documents that are not empty. */
export function parseYaml(source: string, { maxBytes, kubernetes = false }: YamlRules): unknown[] {
  if (source.length > maxBytes) throw new Error(`is larger than ${maxBytes / MB} MB`);
  try {
    const documents = loadAll(source, { ...LIMITS, schema, json: kubernetes });
    requireSize(documents, maxBytes);
    return documents.filter((document) => document !== null);
  } catch (error) {
    if (!(error instanceof YAMLException)) throw error;
    const line = error.mark?.line ?? 0;
    // Elsewhere a tab is allowed, as in JSON.
    if (error.reason.includes("indentation") && /^ *\t/.test(source.split(/\r\n?|\n/)[line] ?? ""))
      throw new Error(`line ${line + 1}: is indented with a tab; YAML takes only spaces`);
    for (const [pattern, cause] of CAUSES) {
      const offset = source.search(pattern);
      if (offset >= 0) throw new Error(`line ${source.slice(0, offset).split("\n").length}: ${cause}`);
    }
    const mayQuote = !kubernetes || /^[a-z ]+ exceeded max\w+ \(\d+\)$/.test(error.reason);
    throw new Error(`line ${line + 1}: ${mayQuote ? error.reason : "is not valid YAML"}`);
  }
}

/** The parser shares what an alias repeats, but whoever walks the result pays for every repeat. */
function requireSize(documents: unknown[], maxBytes: number): void {
  const pending = documents.map((value) => ({ value, depth: 0 }));
  let size = 0;
  for (let next = pending.pop(); next; next = pending.pop()) {
    const { value, depth } = next;
    size += typeof value === "string" ? value.length : 0;
    for (const [key, each] of Object.entries(typeof value === "object" ? (value ?? {}) : {})) {
      size += Array.isArray(value) ? 2 : key.length + 2;
      pending.push({ value: each, depth: depth + 1 });
    }
    if (size > maxBytes) throw new Error(`is larger than ${maxBytes / MB} MB with its aliases expanded`);
    if (depth > LIMITS.maxDepth)
      throw new Error(`is nested more than ${LIMITS.maxDepth} levels deep with its aliases expanded`);
  }
}
