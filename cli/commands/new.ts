import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import type { Command } from "commander";
import { isSeq, parseDocument, stringify } from "yaml";
import { loadConfig } from "../../infra/config.ts";
import { clashOf, declarationSchema } from "../../infra/controllers/check.ts";
import { controllersOf } from "../../infra/controllers/registry.ts";
import { packagePath } from "../../infra/root.ts";
import { UsageError } from "../../shared/errors.ts";
import { kebab } from "../../shared/names.ts";
import { say } from "../../shared/terminal.ts";
import { type Names, scaffold, TSCONFIG } from "../scaffold.ts";

interface Options {
  group: string;
  kind?: string;
}

export function newController(program: Command): void {
  program
    .command("new")
    .description("write a controller and its test")
    .argument("<name>", "the controller's name, such as widgets")
    .option("--group <group>", "the API group of its CRD", "example.com")
    .option("--kind <kind>", "the kind that it reconciles, if not the name's singular")
    .action((name: string, options: Options) => run(program.opts().config, name, options));
}

function run(file: string, given: string, options: Options): void {
  const root = dirname(file);
  const names = namesFor(given, options);
  const others = controllersOf(existsSync(file) ? loadConfig(file) : {}).map(({ controller }) => controller);
  const clash = clashOf({ name: names.name }, others);
  if (clash) throw new UsageError(clash);
  const files = Object.entries(scaffold(names)).map(([name, text]) => [join(root, "controllers", name), text] as const);
  const taken = files.find(([path]) => existsSync(path));
  if (taken) throw new UsageError(`${taken[0]} exists; choose another name, or move it`);
  const { text, isOn } = configWith(file, names);
  const project = join(root, "package.json");
  const tsconfig = [join(root, "tsconfig.json"), `${JSON.stringify(TSCONFIG, undefined, 2)}\n`] as const;
  const missing = existsSync(tsconfig[0]) ? [] : [tsconfig];
  const writes = [...files, [file, text], [project, projectWithTests(project)], ...missing] as const;

  mkdirSync(join(root, "controllers"), { recursive: true });
  for (const [path, content] of writes) writeFileSync(path, content);
  say(`Wrote ${writes.map(([path]) => relative(".", path)).join(", ")}.`);
  if (!isOn) say(`To switch it on, add "${names.name}: {}" to a cluster in ${file}.`);
  say("Test it with:  npm install && npx outboard test\nRun it with:   npx outboard local --install");
}

function namesFor(given: string, { group, kind: wanted }: Options): Names {
  const name = given
    .replace(/[-_]+(.)/g, (_, letter: string) => letter.toUpperCase())
    .replace(/^./, (letter) => letter.toLowerCase());
  const [issue] = declarationSchema.safeParse({ name }).error?.issues ?? [];
  if (issue) throw new UsageError(`the name ${issue.message}`);
  const singular = name.replace(/ies$/, "y").replace(/(?<=ss|x|ch|sh)es$|(?<=[^su])s$/, "");
  const kind = wanted ?? singular.replace(/^./, (letter) => letter.toUpperCase());
  if (!/^[A-Z][A-Za-z0-9]{0,58}$/.test(kind))
    throw new UsageError(`--kind must be a word such as Widget, not ${JSON.stringify(kind)}`);
  if (!/^([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)+[a-z]+$/.test(group) || /(^|\.)(k8s|kubernetes)\.io$/.test(group)) {
    throw new UsageError(`--group must be a domain of yours, such as example.com, not ${JSON.stringify(group)}`);
  }
  const plural = `${kind
    .toLowerCase()
    .replace(/(?<=[^aeiou])y$/, "ie")
    .replace(/(?<=s|x|ch|sh)$/, "e")}s`;
  return { name, file: kebab(name), group, kind, plural };
}

/** In a fleet, where to switch it on is the operator's choice. */
function configWith(file: string, { name, file: stem }: Names): { text: string; isOn: boolean } {
  const source = `./controllers/${stem}.ts`;
  if (!existsSync(file)) {
    const header = "# Without kubeconfig and context, a cluster is the one that kubectl would use.\n";
    return { text: header + stringify({ controllers: [source], clusters: [{ name: "dev", [name]: {} }] }), isOn: true };
  }
  const document = parseDocument(readFileSync(file, "utf8"));
  const [controllers, clusters] = [document.get("controllers"), document.get("clusters")];
  if (isSeq(controllers)) controllers.add(source);
  else document.set("controllers", [...(document.toJS().controllers ?? []), source]);
  const isOn = isSeq(clusters) && clusters.items.length === 1 && document.hasIn(["clusters", 0, "name"]);
  if (isOn) document.setIn(["clusters", 0, name], document.createNode({}));
  return { text: document.toString({ lineWidth: 0 }), isOn };
}

function projectWithTests(file: string): string {
  const read = (path: string) => {
    try {
      return JSON.parse(readFileSync(path, "utf8"));
    } catch {
      throw new UsageError(`${path} is not JSON`);
    }
  };
  const project = existsSync(file) ? read(file) : { private: true, type: "module" };
  const { dependencies, devDependencies } = read(packagePath("package.json"));
  const ours = { ...dependencies, ...devDependencies };
  const lacking = ["@types/node", "typescript", "vitest", "zod"].filter((name) => !project.dependencies?.[name]);
  project.devDependencies = {
    ...Object.fromEntries(lacking.map((name) => [name, ours[name]])),
    ...project.devDependencies,
  };
  // npm init writes a test script that only fails.
  if (/^$|no test specified/.test(project.scripts?.test ?? ""))
    project.scripts = { ...project.scripts, test: "outboard test" };
  return `${JSON.stringify(project, undefined, 2)}\n`;
}
