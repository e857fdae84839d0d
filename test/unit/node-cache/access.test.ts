import { expect, test } from "vitest";
import { cloudNodes } from "../../../functions/cloud-nodes/controller.ts";
import { nodeCache } from "../../../functions/node-cache/controller.ts";
import { loadConfig } from "../../../infra/config.ts";
import { packagePath } from "../../../infra/root.ts";

const config = loadConfig(packagePath("docs/examples/nodes.outboard.yaml"));

test("the example's clusters get to read only the Secrets that their destinations need", () => {
  const secrets = (cluster) => nodeCache.rbac(cluster, config).filter(({ resources }) => resources[0] === "secrets");
  expect(config.clusters.map(secrets)).toMatchObject([
    [{ namespace: "kube-system", resourceNames: ["outboard-webhook"] }, { namespace: "dynatrace" }],
    [],
  ]);
});

test("the example's function may describe its own account and assume the other's role", () => {
  expect(cloudNodes.iam(config).map(({ resources }) => resources)).toEqual([["*"], [config.clusters[1].roleArn]]);
});
