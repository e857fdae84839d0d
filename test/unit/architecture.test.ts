// The shape of the tree: a feature is one folder, and built-in controllers use nothing that others cannot.
import { globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { controllersOf } from "../../infra/controllers/registry.ts";
import { packagePath } from "../../infra/root.ts";
import { buildBundles, bundle, entryOf, WATCHER_ENTRY } from "../../infra/stack/bundle.ts";
import { kebab } from "../../shared/names.ts";

const sources = (...folders) =>
  globSync(
    folders.map((folder) => `${folder}/**/*.{ts,mjs}`),
    { cwd: packagePath() },
  );
const read = (file) => readFileSync(packagePath(file), "utf8");
const importsOf = (file) =>
  [...read(file).matchAll(/(?:^(?:import|export|\}).* from |\bimport\()"(\.[^"]+)"/gm)].map(([, path]) =>
    join(dirname(file), path),
  );
const offenders = (files, isAllowed) =>
  files.flatMap((file) =>
    importsOf(file)
      .filter((path) => !isAllowed(path, file))
      .map((path) => `${file} imports ${path}`),
  );
const BUILT_IN = controllersOf({}).filter(({ file }) => file.includes("/functions/"));

test("a built-in controller imports its own folder, shared modules apart from the engine's, and other folders' public files", () => {
  const files = sources("functions/*");
  expect(files.flatMap(importsOf)).toContain("shared/sdk.ts");
  const isAllowed = (path, file) =>
    /^shared\/(?!engine|watcher|webhook|clusters)/.test(path) ||
    /^functions\/[^/]+\/public\.ts$/.test(path) ||
    path.startsWith(`${file.split("/", 2).join("/")}/`);
  expect(offenders(files, isAllowed)).toEqual([]);
});

test("the runtime imports nothing above it, and the rest knows the built-ins only by their list", () => {
  expect(offenders(sources("shared"), (path) => path.startsWith("shared/"))).toEqual([]);
  expect(
    offenders(sources("infra", "cli"), (path) => !path.startsWith("functions/") || path === "functions/index.ts"),
  ).toEqual([]);
});

test("no file outside functions names a controller", () => {
  // Some names are plain words too, and count only where they are used as a name.
  const spellings = BUILT_IN.map(({ controller: { name } }) =>
    name === kebab(name) ? `["'.\`]${name}["'.?:\`]` : `\\b(${name}|${kebab(name)})\\b`,
  );
  const naming = (files) => files.filter((file) => new RegExp(spellings.join("|")).test(read(file)));
  expect(naming(["functions/index.ts"])).toHaveLength(1);
  expect(naming(sources("shared", "infra", "cli"))).toEqual([]);
});

test("the CLI loads the CDK only for the command that needs it, since that would double the time of each", () => {
  const reached = new Set(["cli/main.ts"]);
  const eager = /^(?:import (?!type )|export (?!type )|\}).*from "([^"$]+)"/gm;
  for (const file of reached) {
    for (const [, path] of file.endsWith(".ts") ? read(file).matchAll(eager) : [])
      reached.add(path.startsWith(".") ? join(dirname(file), path) : path);
  }
  expect([reached.has("commander"), reached.has("aws-cdk-lib")]).toEqual([true, false]);
});

test("no function's bundle has code for the CLI", () => {
  buildBundles([...BUILT_IN.map(entryOf), WATCHER_ENTRY]);
  expect(
    [...BUILT_IN.map(entryOf), WATCHER_ENTRY]
      .filter((entry) => /defineCli|commander/.test(bundle(entry)))
      .map(({ name }) => name),
  ).toEqual([]);
});

test("no folders of shared import each other in a circle", () => {
  const folderOf = (path) => path.split("/")[1];
  const edges = Map.groupBy(
    sources("shared").flatMap((file) => importsOf(file).map((path) => [folderOf(file), folderOf(path)])),
    ([from]) => from,
  );
  const circlesFrom = (path) =>
    [...new Set(edges.get(path.at(-1))?.map(([, to]) => to))].flatMap((to) =>
      to === path.at(-1) ? [] : path.includes(to) ? [[...path, to].join(" > ")] : circlesFrom([...path, to]),
    );
  expect(edges.get("engine").map(([, to]) => to)).toContain("sdk");
  expect([...edges.keys()].flatMap((folder) => circlesFrom([folder]))).toEqual([]);
});

test("time and randomness come only from the ports", () => {
  // The last three are the real side of a port: sockets, and the threads of users' watches.
  const real = /^shared\/(time|ids|kube\/transport|watcher\/custom-watch|watcher\/thread)\.ts$/;
  const direct =
    /Date\.now|new Date\(\)|performance\.now|set(Timeout|Interval|Immediate)|\.timeout\(|Math\.random|random(UUID|Bytes)/;
  const users = sources("shared", "functions").filter((file) => direct.test(read(file)));
  expect(users).toContain("shared/time.ts");
  expect(users.filter((file) => !real.test(file))).toEqual([]);
});
