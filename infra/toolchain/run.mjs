// The entry of every npm script: gets Node 24, the npm packages and the task's tools, then runs the task.
import { existsSync, readFileSync, rmSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { execute, explainingTools, node24 } from "./node24.mjs";
import {
  cacheDir,
  cfnLint,
  dynamoDbLocal,
  java,
  kubernetesTool,
  motoServer,
  NESTED_NPM,
  oldestApiServer,
  run,
  ToolError,
} from "./tools.mjs";

const root = fileURLToPath(new URL("../..", import.meta.url));
const localTools = [() => kubernetesTool("kube-apiserver"), java, dynamoDbLocal];
const biome = "node_modules/@biomejs/biome/bin/biome";

/** @type {Record<string, { steps: string[][], tools?: (() => unknown)[], cwd?: string | undefined }>} */
const TASKS = {
  app: { steps: [["infra/app.ts"]], cwd: process.cwd() },
  bench: { steps: [["test/bench/main.ts"]], tools: [...localTools, motoServer] },
  // Whatever an earlier build left in the folder would be packed too.
  build: {
    steps: [["node_modules/typescript/bin/tsc", "-p", "tsconfig.build.json"]],
    tools: [() => rmSync(join(root, "dist"), { recursive: true, force: true })],
  },
  cdk: { steps: [["node_modules/aws-cdk/bin/cdk"]] },
  check: { steps: [[biome, "ci", "--error-on-warnings"], ["node_modules/typescript/bin/tsc"]] },
  demo: { steps: [["test/demo/main.ts"]], tools: [...localTools, motoServer] },
  format: { steps: [[biome, "check", "--write"]] },
  // npm runs scripts in the project's root, but relative paths mean where the user typed the command.
  outboard: { steps: [["cli/main.ts"]], cwd: process.env.INIT_CWD },
  packets: { steps: [["test/packets/main.ts"]], tools: localTools },
  sabotage: {
    steps: [["node_modules/vitest/vitest.mjs", "run", "--mode", "sabotage"]],
  },
  simulate: { steps: [["test/faults/simulate.ts"]] },
  soak: { steps: [["test/faults/soak.ts"]], tools: localTools },
  test: {
    steps: [["node_modules/vitest/vitest.mjs", "run"]],
    tools: [...localTools, motoServer, cfnLint, oldestApiServer],
  },
};

/** @param {string} file @returns {Record<string, { version?: string, optional?: boolean }>} */
const lockedPackages = (file) => (existsSync(file) ? JSON.parse(readFileSync(file, "utf8")).packages : {});

function packagesAreCurrent() {
  const installed = lockedPackages(join(root, "node_modules/.package-lock.json"));
  return Object.entries(lockedPackages(join(root, "package-lock.json"))).every(
    ([path, wanted]) => path === "" || wanted.optional || installed[path]?.version === wanted.version,
  );
}

async function main() {
  const [name = "", ...args] = process.argv.slice(2);
  const task = TASKS[name];
  if (!task) throw new ToolError(`unknown task "${name}"; the tasks are ${Object.keys(TASKS).join(", ")}`);

  const node = node24();
  process.env.PATH = [dirname(node), process.env.PATH].join(delimiter);
  // Loading the SDKs and the CDK is most of a short command's time.
  process.env.NODE_COMPILE_CACHE ??= join(cacheDir(), "compiled");
  if (!packagesAreCurrent()) {
    console.error("outboard: installing npm packages");
    run("npm", ["ci", "--include=dev", ...NESTED_NPM], root);
  }
  for (const install of task.tools ?? []) install();

  for (const [script = "", ...fixed] of task.steps) {
    const code = await execute(node, [join(root, script), ...fixed, ...args], task.cwd ?? root);
    if (code !== 0) return code;
  }
  return 0;
}

await explainingTools(async () => {
  process.exitCode = await main();
});
