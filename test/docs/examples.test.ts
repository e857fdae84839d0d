// Every link and example in the manual. The tutorial's commands are also run, by test/e2e/deploy.test.ts.
import { spawnSync } from "node:child_process";
import { cpSync, existsSync, globSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { controllerCommands } from "../../cli/commands/controllers.ts";
import { createProgram } from "../../cli/program.ts";
import { loadConfig } from "../../infra/config.ts";
import { packagePath } from "../../infra/root.ts";
import { KUBERNETES_YAML, parseYaml } from "../../shared/config/yaml.ts";
import { blocksOf, commandsOf, PAGES, proseOf, read } from "./markdown.ts";

/** A project's folder, until the test ends. */
function scratch() {
  const dir = mkdtempSync(join(tmpdir(), "outboard-manual-"));
  symlinkSync(packagePath("node_modules"), join(dir, "node_modules"));
  onTestFinished(() => rmSync(dir, { recursive: true }));
  return dir;
}

/** As GitHub makes them. */
const anchorsOf = (page) =>
  [...proseOf(page).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

function isBroken(page, link) {
  const [path, anchor] = link.split("#");
  const target = path ? join(dirname(page), path) : page;
  return !existsSync(packagePath(target)) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
}

const linksOf = (page) => [...proseOf(page).matchAll(/\]\((?!https:)([^)]+)\)/g)].map(([, link]) => link);

test("every link leads to a file, and to a heading in it", () => {
  expect(["none.md", "README.md#none", "#outboard"].map((link) => isBroken("README.md", link))).toEqual([
    true,
    true,
    false,
  ]);
  const broken = PAGES.flatMap((page) =>
    linksOf(page).flatMap((link) => (isBroken(page, link) ? `${page}: ${link}` : [])),
  );
  expect(broken).toEqual([]);
});

test("the README leads to every page", () => {
  const linked = linksOf("README.md").map((link) => link.split("#")[0]);
  expect(PAGES.filter((page) => page !== "README.md" && !linked.includes(page))).toEqual([]);
});

test("every page that the code or an example points at is there", () => {
  const files = globSync("{cli,functions,infra,shared,examples,docs/examples}/**/*.{ts,mjs,yaml}", {
    cwd: packagePath(),
  });
  const links = files.flatMap((file) => read(file).match(/\bdocs\/[\w/.-]+\.(md|yaml)(#[\w-]+)?/g) ?? []);
  expect(links.length).toBeGreaterThan(3);
  expect(links.filter((link) => isBroken("README.md", link))).toEqual([]);
});

test("every path that the manual names is there", () => {
  const paths = PAGES.flatMap((page) =>
    [...read(page).matchAll(/[`\s]((?:test|docs|examples|infra|shared|cli|functions)\/[\w/.-]*[\w/])[`\s]/g)].map(
      ([, path]) => path,
    ),
  );
  expect(paths).toContain("shared/sdk.ts");
  expect(paths.filter((path) => !path.includes("NAME") && !existsSync(packagePath(path)))).toEqual([]);
});

test("every outboard command, in a block or in a sentence, has the options that it is shown with", async () => {
  const program = createProgram();
  await controllerCommands(program, {});
  const isWrong = (line) => {
    const [name, ...words] = line
      .split(/ [|>] /)[0]
      .split(" ")
      .slice(1);
    const command = program.commands.find((each) => each.name() === name);
    const known = [...program.options, ...(command?.options ?? [])].flatMap(({ short, long }) => [short, long]);
    return command ? words.some((word) => /^-./.test(word) && !known.includes(word)) : !known.includes(name);
  };
  expect(["outboard stats", "outboard status --gone", "outboard logs -f"].map(isWrong)).toEqual([true, true, false]);
  const lines = PAGES.flatMap((page) => [
    ...commandsOf(page),
    ...[...proseOf(page).matchAll(/`([^`]+)`/g)].map(([, code]) => code.replace(/\s+/g, " ")),
  ]).map((line) => line.replace(/^npx /, "").replace(/[[\]]/g, ""));
  const ours = lines.filter((line) => /^outboard (?!<|COMMAND)\S/.test(line));
  expect(ours.length).toBeGreaterThan(50);
  expect(ours.filter(isWrong)).toEqual([]);

  const { scripts } = JSON.parse(read("package.json"));
  const named = lines.flatMap((line) => /^npm run ([\w:]+)/.exec(line)?.[1] ?? []);
  expect(named.filter((name) => !scripts[name])).toEqual([]);
  const benchmarks = lines.flatMap(
    (line) => /^npm run bench -- ([a-z][a-z -]*?)( --|$)/.exec(line)?.[1].split(" ") ?? [],
  );
  expect(benchmarks.filter((name) => !existsSync(packagePath(`test/bench/${name}.bench.ts`)))).toEqual([]);
});

test("every shell block is valid, and every JSON block", () => {
  const script = PAGES.flatMap((page) => blocksOf(page, "sh")).join("\n");
  expect(spawnSync("bash", ["-n"], { input: script, encoding: "utf8" })).toMatchObject({ status: 0, stderr: "" });
  for (const block of PAGES.flatMap((page) => blocksOf(page, "json"))) JSON.parse(block);
});

/** A Kubernetes object says what it is. Any other YAML block has to be a whole configuration file. */
const isManifest = (block) => parseYaml(block, KUBERNETES_YAML).every(({ apiVersion, kind }) => apiVersion && kind);

/** As a reader would paste it, beside the controller that the guide shows. */
function loadPasted(block) {
  const dir = scratch();
  cpSync(packagePath("examples/greetings"), dir, { recursive: true });
  cpSync(join(dir, "greetings.ts"), join(dir, "greetings-next.ts"));
  writeFileSync(join(dir, "outboard.yaml"), block);
  return loadConfig(join(dir, "outboard.yaml"));
}

test("a part of a configuration or of a manifest is no example", () => {
  for (const part of ["drain: {}", "spec: { replicas: 1 }"]) {
    expect(isManifest(part)).toBe(false);
    expect(() => loadPasted(part)).toThrow(/clusters/);
  }
});

test.each(PAGES.flatMap((page) => blocksOf(page, "yaml").map((block) => [page, block])))(
  "the YAML in %s is a manifest, or a configuration that loads as written (%#)",
  (_, block) => expect(isManifest(block) || Array.isArray(loadPasted(block).clusters)).toBe(true),
);

test.each(globSync(["docs/examples/*.outboard.yaml", "examples/*/outboard.yaml"], { cwd: packagePath() }))(
  "%s loads",
  (file) => expect(loadConfig(packagePath(file)).clusters).not.toEqual([]),
);

test("every TypeScript block compiles as written against the package", () => {
  const dir = scratch();
  const blocks = PAGES.flatMap((page) =>
    blocksOf(page, "ts", "js").map((block, i) => [`${page.replace(/\W/g, "-")}-${i}`, block]),
  );
  for (const [name, block] of [...blocks, ["wrong", 'import { nothing } from "outboard-k8s";']])
    writeFileSync(join(dir, `${name}.mts`), block);
  const compilerOptions = { noUnusedLocals: false, rootDir: "/" };
  const files = [...blocks.map(([name]) => `${name}.mts`), "wrong.mts"];
  writeFileSync(
    join(dir, "tsconfig.json"),
    JSON.stringify({ extends: packagePath("tsconfig.json"), compilerOptions, files, include: [] }),
  );
  const tsc = [packagePath("node_modules/typescript/bin/tsc"), "--pretty", "false"];
  const { stdout } = spawnSync(process.execPath, tsc, { cwd: dir, encoding: "utf8" });
  expect(stdout.trim().split("\n")).toEqual([expect.stringMatching(/^wrong\.mts.*nothing/)]);
});
