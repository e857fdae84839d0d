import type { Command } from "commander";
import pMap from "p-map";
import { clusterNamed } from "../../shared/config/lookup.ts";
import type { ClusterConfig } from "../../shared/config/schema.ts";
import type { Finding } from "../../shared/controller/cli.ts";
import { messageOf } from "../../shared/errors.ts";
import { FLEET } from "../../shared/runtime/hint.ts";
import { report } from "../../shared/terminal.ts";
import { checkCluster } from "../doctor/cluster.ts";
import { checkDeployment, checkDrift, checkedByControllers } from "../doctor/deployment.ts";
import { checkProblems } from "../doctor/problems.ts";
import { CLUSTER_OPTION } from "../queues.ts";
import { readStatus } from "../status.ts";
import { JSON_OPTION, operating, type Target, withTarget } from "../target.ts";

export function doctor(program: Command): void {
  operating(program, "doctor", "find what is wrong, and say how to fix it")
    .option(...CLUSTER_OPTION)
    .option(...JSON_OPTION)
    .action(
      withTarget<{ cluster?: string }>(async (target, options) => {
        const only = options.cluster;
        const clusters = only ? [clusterNamed(target.config, only)] : target.config.clusters;
        const general = [
          ...checkDrift(target),
          ...checkDeployment(await readStatus(target)),
          ...(await checkProblems(target, FLEET)),
          ...(await checkedByControllers(target, (plugin, context) => plugin.doctor?.(context))),
        ].filter(({ cluster = only }) => !only || cluster === only);
        const findings = [
          ...general,
          ...(await pMap(clusters, (each) => examine(target, each), { concurrency: 4 })).flat(),
        ];
        report(options, { findings }, render);
        if (findings.length > 0) process.exitCode = 1;
      }),
    );
}

async function examine(target: Target, cluster: ClusterConfig): Promise<Finding[]> {
  const findings = await Array.fromAsync(checkCluster(target, cluster)).catch((error: unknown): Finding[] => [
    {
      check: "access",
      problem: `it could not be probed: ${messageOf(error)}`,
      fix: "check the stack, and your own AWS rights",
    },
  ]);
  return findings.map((finding) => ({ ...finding, cluster: cluster.name }));
}

function render({ findings }: { findings: Finding[] }): string {
  const lines = findings.map(
    ({ check, cluster, problem, fix }) => `[${check}] ${cluster ? `${cluster}: ` : ""}${problem}\n  fix: ${fix}`,
  );
  return lines.join("\n") || "Found nothing wrong.";
}
