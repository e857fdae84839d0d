import { App, Stack } from "aws-cdk-lib";
import { expect, test } from "vitest";
import { profileOf } from "../../../infra/cluster/profile.ts";
import { loadConfig } from "../../../infra/config.ts";
import { controllersOf } from "../../../infra/controllers/registry.ts";
import { packagePath } from "../../../infra/root.ts";
import { declaredRules } from "../../../infra/stack/access.ts";

const config = loadConfig(packagePath("docs/examples/nodes.outboard.yaml"));

test("the example's clusters get to read only the Secrets that their destinations need", () => {
  const secrets = (cluster) =>
    profileOf(cluster, config).rules.nodeCache.filter(({ resources }) => resources[0] === "secrets");
  expect(config.clusters.map(secrets)).toMatchObject([
    [{ namespace: "kube-system", resourceNames: ["outboard-webhook"] }, { namespace: "dynatrace" }],
    [],
  ]);
});

test("a function describes its own account and assumes another's role only where it has clusters there", () => {
  const cloudNodes = controllersOf(config).find(({ controller }) => controller.name === "cloudNodes");
  const reach = (...clusters) =>
    declaredRules(new Stack(new App()), cloudNodes, { ...config, clusters }).map(({ resources }) => resources);
  const [home, away] = config.clusters;
  expect(reach(home, away)).toEqual([["*"], [away.roleArn]]);
  expect(reach(away, away)).toEqual([[away.roleArn]]);
  expect(reach(home)).toEqual([["*"]]);
});
