import { type Command, InvalidArgumentError } from "commander";
import pMap from "p-map";
import { clusterNamed } from "../../shared/config/lookup.ts";
import { FLEET } from "../../shared/sdk/key.ts";
import { report } from "../../shared/terminal.ts";
import { canaryFindings } from "../canary.ts";
import { Checkup } from "../doctor/checkup.ts";
import { checkCluster } from "../doctor/cluster.ts";
import { checkDeployment, checkDrift, checkedByControllers } from "../doctor/deployment.ts";
import { checkFleetSize } from "../doctor/fleet-size.ts";
import { checkLambda } from "../doctor/lambda.ts";
import { checkPath } from "../doctor/path.ts";
import { checkProblems } from "../doctor/problems.ts";
import { withoutCode } from "../plugins.ts";
import { CLUSTER_OPTION } from "../queues.ts";
import { membershipFindings, readStatus } from "../status.ts";
import { JSON_OPTION, operating, type Target, withKubeconfig, withTarget } from "../target.ts";

interface Options {
  cluster?: string;
  probeTimeout: number;
}

export function doctor(program: Command): void {
  withKubeconfig(operating(program, "doctor", "find what is wrong, and say how to fix it"))
    .option(...CLUSTER_OPTION)
    .option("--probe-timeout <seconds>", "how long to wait for the probes that go over the bus", seconds, 30)
    .option(...JSON_OPTION)
    .action(
      withTarget<Options>(async (target, options) => {
        const checkup = await examine(target, options);
        report(options, checkup, render);
        if (checkup.findings.length > 0) process.exitCode = 1;
      }),
    );
}

function seconds(text: string): number {
  if (/^[1-9]\d{0,3}$/.test(text)) return Number(text);
  throw new InvalidArgumentError("Give a whole number of seconds.");
}

async function examine(target: Target, { cluster: only, probeTimeout }: Options): Promise<Checkup> {
  const checkup = new Checkup();
  const clusters = only ? [clusterNamed(target.config, only)] : target.config.clusters;
  const status = await readStatus(target);
  const general = [
    ...checkDrift(target),
    ...checkDeployment(status),
    ...membershipFindings(status),
    ...canaryFindings(status.canaries ?? []),
    ...(await checkProblems(target, FLEET)),
    ...(await checkedByControllers(target, (plugin, context) => plugin.doctor?.(context))),
  ];
  checkup.findings.push(...general.filter(({ cluster = only }) => !only || cluster === only));
  checkup.skipped.push(
    ...withoutCode(target).map((name) => `what ${name} checks itself: no file at hand names its code`),
  );
  if (!target.local) await checkAccount(target, checkup, probeTimeout);

  const check = (cluster: (typeof clusters)[number]) =>
    checkup.attempt("it", () => Array.fromAsync(checkCluster(target, cluster, checkup)), cluster.name);
  const results = await pMap(clusters, check, { concurrency: 4 });
  for (const [i, { name }] of clusters.entries())
    checkup.findings.push(...(results[i] ?? []).map((finding) => ({ ...finding, cluster: name })));
  return checkup;
}

/** What no emulator can vouch for. */
async function checkAccount(target: Target, checkup: Checkup, probeTimeout: number): Promise<void> {
  const { checkAlarms, checkDashboard } = await import("../doctor/cloudwatch.ts");
  await checkup.attempt("the path over the bus", () => checkPath(target, checkup, probeTimeout));
  await checkup.attempt("Lambda's limits", () => checkLambda(target, checkup));
  await checkup.attempt("the limits that a large fleet meets", () => checkFleetSize(target, checkup));
  await checkup.attempt("the alarms", () => checkAlarms(target, checkup));
  await checkup.attempt("the dashboard", () => checkDashboard(target, checkup));
}

function render({ findings, verified, skipped }: Checkup): string {
  return [
    ...verified.map(({ check, detail }) => `ok [${check}] ${detail}`),
    ...skipped.map((what) => `not checked: ${what}`),
    ...findings.map(
      ({ check, cluster, problem, fix }) => `[${check}] ${cluster ? `${cluster}: ` : ""}${problem}\n  fix: ${fix}`,
    ),
    ...(findings.length === 0 ? ["Found nothing wrong."] : []),
  ].join("\n");
}
