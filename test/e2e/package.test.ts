// The package as a user gets it: packed in a fresh clone, and installed in an empty folder.
import { execFile } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { beforeAll, expect, test } from "vitest";
import { WEBHOOK, WEBHOOKS } from "../../infra/cluster/webhook.ts";
import { packagePath, packageVersion } from "../../infra/root.ts";
import { until } from "../../infra/testing/wait.ts";
import { LOCAL_PACKAGES } from "../../infra/toolchain/tools.mjs";
import { CONFIG_MAPS, resource } from "../../shared/kube/resources.ts";
import { join as joinNode } from "../support/ipam.ts";
import { startLocal } from "../support/outboard-local.ts";
import { lint } from "../support/synth.ts";
import { copyRepository } from "../support/tutorial.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east"], { shared: true });
const readJson = (...path) => JSON.parse(readFileSync(join(...path), "utf8"));
let [project, bin] = [];

function run(cwd, command, args, more = {}) {
  // Nothing of this run's own npm and vitest may show through.
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^(VITEST|OUTBOARD_TEST|npm_(package|lifecycle|config_local_prefix)|INIT_CWD)/.test(name),
  );
  const env = {
    ...Object.fromEntries(inherited),
    npm_config_prefer_offline: "true",
    npm_config_audit: "false",
    NO_COLOR: "1",
    ...more,
  };
  return promisify(execFile)(command, args, { cwd, env }).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
}

beforeAll(async () => {
  const clone = join(world.dir, "clone");
  copyRepository(clone);
  project = join(world.dir, "project");
  mkdirSync(project);
  await run(clone, "npm", ["pack", "--pack-destination", project]);
  await run(project, "npm", ["install", "--prefix", ".", `./outboard-k8s-${packageVersion()}.tgz`]);
  bin = join(project, "node_modules/.bin/outboard");
}, 600_000);

test("those who only deploy do not get the local stack's packages, whose pins are the ones that are tested", () => {
  expect(Object.keys(LOCAL_PACKAGES).filter((name) => existsSync(join(project, "node_modules", name)))).toEqual([]);
  expect(readJson(packagePath("package.json")).devDependencies).toMatchObject(LOCAL_PACKAGES);
});

test("engines asks for a Node that every dependency accepts", () => {
  const least = (range) => Math.min(...range.split("||").map((each) => Number(/\d+/.exec(each)?.[0] ?? 0)));
  const ranges = Object.values(readJson(project, "package-lock.json").packages).flatMap(
    ({ engines }) => engines?.node ?? [],
  );
  expect(least(readJson(packagePath("package.json")).engines.node)).toBe(Math.max(...ranges.map(least)));
});

test("outboard new writes a controller that passes tsc --strict and its test", { timeout: 400_000 }, async () => {
  await run(project, bin, ["new", "widgets"]);
  await run(project, "npm", ["install"]);
  expect((await run(project, bin, ["test"])).stdout).toMatch(/Tests +1 passed/);

  // A child is checked against its kind, and a status against its schema.
  const source = readFileSync(join(project, "controllers/widgets.ts"), "utf8");
  writeFileSync(join(project, "controllers/child.ts"), source.replace("settings.prefix + spec.message", "1"));
  writeFileSync(join(project, "controllers/status.ts"), source.replace("setStatus({ configMaps", "setStatus({ maps"));
  const { message } = await run(project, "npx", ["tsc", "--strict"]).catch((error) => error);
  expect(new Set(message.match(/^\S+(?=\(\d+,\d+\): error)/gm))).toEqual(
    new Set(["controllers/child.ts", "controllers/status.ts"]),
  );
});

test("outboard local shows its progress, and serves that controller and a built-in one through the webhook", async () => {
  const { east } = world.clusters;
  const file = join(project, "outboard.yaml");
  const more = `kubeconfig: ${east.kubeconfig}\n    events: webhook\n    podCidrs: { clusterCidrs: 10.0.0.0/16 }`;
  writeFileSync(file, readFileSync(file, "utf8").replace("name: dev", `name: dev\n    ${more}`));
  await using local = await startLocal(file, ["--install"], bin);
  expect(local.output).toMatch(
    /starting DynamoDB Local[\s\S]+building the functions[\s\S]+the webhook is at https:[\s\S]+connecting dev[\s\S]+ready/,
  );

  // With no watcher, and the next sweep five minutes off, only the webhook can tell of these.
  const metadata = { namespace: "default", name: "first" };
  await east.kube.create(resource("example.com/v1", "Widget", "widgets"), { metadata, spec: { message: "Hello" } });
  expect((await until("it has its ConfigMap", () => east.kube.get(CONFIG_MAPS, metadata))).data).toEqual({
    message: "Hello",
  });
  const source = join(project, "controllers/widgets.ts");
  writeFileSync(
    source,
    readFileSync(source, "utf8").replace("settings.prefix + spec.message", "spec.message.toUpperCase()"),
  );
  await until("the edit shows", async () => (await east.kube.get(CONFIG_MAPS, metadata)).data.message === "HELLO");
  expect(await joinNode(east, "a")).toEqual(["10.0.0.0/24"]);
  expect([await local.stop(), await east.kube.get(WEBHOOKS, WEBHOOK)]).toEqual([0, undefined]);

  writeFileSync(source, readFileSync(source, "utf8").replace("toUpperCase", "toLowerCase"));
  expect((await run(project, bin, ["plan"])).stdout).toContain("-  message: HELLO\n+  message: hello");
});

test("a user's own CDK app synthesizes the construct, as an ES module and from CommonJS alike", async () => {
  const source = readFileSync(packagePath("docs/examples/app.mjs"), "utf8");
  const apps = { "app.mjs": source, "app.cjs": source.replace(/^import (.*) from (.*);/gm, "const $1 = require($2);") };
  for (const [name, text] of Object.entries(apps)) {
    writeFileSync(join(project, name), text);
    await run(project, process.execPath, [name], { CDK_OUTDIR: `${name}.out`, CDK_VALIDATION: "false" });
  }
  const [esm, cjs] = Object.keys(apps).map((name) => join(project, `${name}.out/platform.template.json`));
  const types = Object.values(readJson(esm).Resources).map(({ Type }) => Type);
  expect(types).toEqual(
    expect.arrayContaining(["AWS::Lambda::Function", "AWS::DynamoDB::Table", "AWS::SNS::Subscription"]),
  );
  expect(Object.keys(readJson(cjs).Resources)).toEqual(Object.keys(readJson(esm).Resources));
  expect(await lint([esm])).toEqual([]);
});
