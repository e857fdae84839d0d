// The packed package, outside the checkout, with nothing in reach but the dependencies that it declares.
import { execFile } from "node:child_process";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join as joinPath } from "node:path";
import { promisify } from "node:util";
import { beforeAll, expect, test } from "vitest";
import { packagePath } from "../../infra/root.ts";
import { join } from "../support/ipam.ts";
import { startLocal } from "../support/outboard-local.ts";
import { useWorld } from "../support/use-world.ts";

const run = promisify(execFile);
const world = useWorld(["east"], { shared: true });
let [installed, manifest, file] = [];

beforeAll(async () => {
  const { stdout } = await run("npm", ["pack", "--offline", "--silent", "--pack-destination", world.dir], {
    cwd: packagePath(),
  });
  installed = joinPath(world.dir, "node_modules/outboard-k8s");
  mkdirSync(installed, { recursive: true });
  await run("tar", [
    "-xzf",
    joinPath(world.dir, stdout.trim().split("\n").at(-1)),
    "--strip-components=1",
    "-C",
    installed,
  ]);
  manifest = JSON.parse(readFileSync(joinPath(installed, "package.json"), "utf8"));
  for (const name of Object.keys({ ...manifest.dependencies, ...manifest.peerDependencies })) {
    const link = joinPath(world.dir, "node_modules", name);
    mkdirSync(dirname(link), { recursive: true });
    symlinkSync(packagePath("node_modules", name), link);
  }
  file = world.configure({ clusters: [{ name: "east", podCidrs: { clusterCidrs: "10.0.0.0/16", pools: true } }] });
});

test("a user's own CDK app synthesizes the construct", async () => {
  writeFileSync(joinPath(world.dir, "app.mjs"), readFileSync(packagePath("docs/examples/app.mjs")));
  const env = { ...process.env, CDK_OUTDIR: "cdk.out", CDK_VALIDATION: "false" };
  await run(process.execPath, ["app.mjs"], { cwd: world.dir, env });
  const { Resources } = JSON.parse(readFileSync(joinPath(world.dir, "cdk.out/platform.template.json"), "utf8"));
  const types = Object.values(Resources).map(({ Type }) => Type);
  expect(types).toEqual(
    expect.arrayContaining(["AWS::Lambda::Function", "AWS::DynamoDB::Table", "AWS::SNS::Subscription"]),
  );
});

test("its outboard local allocates a CIDR", async () => {
  await using _ = await startLocal(file, ["--install"], joinPath(installed, manifest.bin.outboard));
  expect(await join(world.clusters.east, "a")).toEqual(["10.0.0.0/24"]);
});
