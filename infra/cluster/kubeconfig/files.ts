// Finds and merges kubeconfig files by kubectl's rules.
import { homedir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import type { z } from "zod";
import type { ClusterConfig } from "../../../shared/config/schema.ts";
import { isMissingFile, readText } from "../../../shared/config/text-file.ts";
import { KUBERNETES_YAML, parseYaml } from "../../../shared/config/yaml.ts";
import { messageOf, UsageError } from "../../../shared/errors.ts";
import { Entry, type Kind } from "./entry.ts";
import { contextSchema, fileSchema, firstProblem } from "./schema.ts";

const MAX_LISTED = 20;

export type Source = Pick<ClusterConfig, "kubeconfig" | "context">;
type Content = z.output<typeof fileSchema>;
type File = { path: string; content: Content };

/** The merged files, with one context chosen. */
export class Kubeconfig {
  readonly context: Entry;
  readonly #files: File[];

  constructor(files: File[], wanted: string | undefined) {
    this.#files = files;
    const name = wanted ?? files.map(({ content }) => content["current-context"]).find(Boolean);
    const context = name && this.#find("context", name);
    if (!context) {
      const names = [...new Set(files.flatMap(({ content }) => content.contexts.map(nameOf)))];
      const known = names.slice(0, MAX_LISTED).join(", ") + (names.length > MAX_LISTED ? ", ..." : "");
      const problem = name ? `no context ${JSON.stringify(name)}` : "no current context";
      const paths = files.map(({ path }) => path).join(delimiter);
      throw new UsageError(`the kubeconfig ${paths} has ${problem}; its contexts are: ${known || "none"}`);
    }
    this.context = context;
  }

  cluster(): Entry {
    return this.#named("cluster", this.context.parse(contextSchema).cluster);
  }

  user(): Entry | undefined {
    const { user } = this.context.parse(contextSchema);
    return user ? this.#named("user", user) : undefined;
  }

  #named(kind: Kind, name: string): Entry {
    const entry = this.#find(kind, name);
    if (!entry) throw this.context.mistake(`names the ${kind} ${JSON.stringify(name)}, which is not defined`);
    return entry;
  }

  /** The first file to define a name wins, with the whole of its entry. */
  #find(kind: Kind, name: string): Entry | undefined {
    for (const { path, content } of this.#files) {
      const [found, twin] = content[`${kind}s`].filter((each) => nameOf(each) === name);
      if (!found) continue;
      const entry = new Entry(kind, name, path, found[kind]);
      if (twin) throw entry.mistake("is defined twice; keep one");
      return entry;
    }
    return undefined;
  }
}

function nameOf({ name }: Record<string, unknown>): string {
  return typeof name === "object" ? "" : String(name ?? "");
}

export function loadKubeconfig({ kubeconfig, context }: Source): Kubeconfig {
  const listed = kubeconfig ? undefined : process.env.KUBECONFIG;
  const paths = listed ? listed.split(delimiter).filter(Boolean) : [kubeconfig || join(homedir(), ".kube", "config")];
  const files = paths.flatMap((path) => readFile(resolve(path)) ?? []);
  if (files.length > 0) return new Kubeconfig(files, context || undefined);
  // The default file must not stand in for those of KUBECONFIG, because it may lead to another cluster.
  if (listed) throw new UsageError(`no file in KUBECONFIG exists: ${listed}`);
  const inPod = !kubeconfig && process.env.KUBERNETES_SERVICE_HOST;
  const hint = inPod ? "; a pod's own ServiceAccount is not used without one, so write one with its tokenFile" : "";
  throw new UsageError(`the kubeconfig ${paths[0]} does not exist${hint}`);
}

/** A fleet's clusters often share one large file, which is slow to parse for each. */
const parsed = new Map<string, { text: string; content: Content }>();

function readFile(path: string): File | undefined {
  try {
    const text = readText(path, KUBERNETES_YAML.maxBytes);
    const known = parsed.get(path);
    const content = known?.text === text ? known.content : parseContent(text);
    parsed.set(path, { text, content });
    return { path, content };
  } catch (error) {
    if (isMissingFile(error)) return undefined;
    throw new UsageError(`the kubeconfig ${path}: ${messageOf(error)}`);
  }
}

function parseContent(text: string): Content {
  const result = fileSchema.safeParse(parseYaml(text, KUBERNETES_YAML)[0] ?? null);
  if (!result.success) throw new Error(firstProblem(result.error));
  return result.data;
}
