// `outboard plan`: connects as the operator, rehearses the chosen controllers, and prints the result.

import { crdsOf, ownCrd } from "../infra/cluster/crds.ts";
import { isOursToWrite } from "../infra/cluster/install.ts";
import { endpointOf, loadKubeconfig, withKube } from "../infra/cluster/kubeconfig.ts";
import { CRDS } from "../infra/cluster/manifests.ts";
import { deployedControllers, type Registered } from "../infra/controllers/registry.ts";
import { withoutAws } from "../infra/plan/aws.ts";
import { Recorder, type Step } from "../infra/plan/recorder.ts";
import { rehearse } from "../infra/plan/run.ts";
import { guardOwnClients } from "../shared/aws/own-clients.ts";
import { Table } from "../shared/aws/table.ts";
import { clusterNamed } from "../shared/config/lookup.ts";
import type { ClusterConfig, Config } from "../shared/config/schema.ts";
import { Work } from "../shared/engine/work.ts";
import { messageOf, SkippedByDryRun, UsageError } from "../shared/errors.ts";
import { KubeClient } from "../shared/kube/client.ts";
import type { KubeRequest } from "../shared/kube/transport.ts";
import { resourceNames } from "../shared/names.ts";
import { whereEnabled } from "../shared/sdk/definition.ts";
import { report, warn } from "../shared/terminal.ts";
import { plural, printable } from "../shared/text.ts";
import { identityOf } from "./aws-errors.ts";
import type { PlanOptions } from "./commands/plan.ts";
import { renderLine } from "./log-lines.ts";
import { explainingAws } from "./target.ts";

export async function printPlan(config: Config, only: string | undefined, options: PlanOptions): Promise<void> {
  const controllers = chosenControllers(config, only);
  const chosen = options.cluster?.map((name) => clusterNamed(config, name)) ?? config.clusters;
  await using cleanup = new AsyncDisposableStack();
  const recorder = new Recorder();
  // A child may be in a cluster that was not chosen. Credential plugins run now, with the operator's own environment.
  const kubes = new Map(config.clusters.map((cluster) => [cluster.name, open(cluster, cleanup)]));
  await Promise.allSettled(kubes.values());
  const send = (cluster: string) => async (request: KubeRequest) =>
    recorder.sending(cluster, await (kubes.get(cluster) as Promise<KubeClient>))(request);

  const tableName = resourceNames(config.name).table;
  if (options.aws) {
    const { account } = await explainingAws({ name: config.name, aws: {}, local: false }, () =>
      identityOf({ aws: {} }),
    );
    warn(`reading the real account ${account} with your credentials`);
  }
  const { table } = options.aws ? { table: new Table(tableName) } : cleanup.use(await withoutAws(tableName));
  recorder.captureFetch();
  guardOwnClients((what) => {
    recorder.add({ action: "call", what });
    throw new SkippedByDryRun();
  });
  process.on("unhandledRejection", (error) => Work.current()?.blame(error));

  const plans: { controller: string; steps: Step[] }[] = [];
  for (const registered of controllers) {
    const { name } = registered.controller;
    recorder.captureLog((fields) => console.error(renderLine({ id: "", time: Date.now(), function: name, fields })));
    const enabled = whereEnabled(registered.controller, config).filter(({ cluster }) => chosen.includes(cluster));
    const running = enabled.map((each) => ({ ...registered, enabled: each }));
    process.env.OUTBOARD_READY_CONDITION = running.some((each) => ownCrd(each)?.hasStatus) ? "true" : "";
    const served = [];
    for (const each of running) {
      const cluster = each.enabled.cluster.name;
      const kube = new KubeClient((request) => send(cluster)({ ...request, query: dry(request) }));
      try {
        for (const crd of crdsOf(each))
          if (await isOursToWrite(kube, crd)) await kube.patch(CRDS, crd.metadata, crd, { type: "apply" });
        const kind = each.controller.for;
        if (!(kind && ownCrd(each) && (await kube.lacks(kind)))) served.push(cluster);
      } catch (error) {
        recorder.add({ action: "fail", cluster, what: messageOf(error) });
      }
    }
    await rehearse(registered, served, { config, table, send, recorder });
    plans.push({ controller: name, steps: recorder.take().sort(byPlace) });
  }
  const steps = plans.flatMap((plan) => plan.steps);
  report(options, { plans }, () =>
    [
      ...plans.flatMap(({ controller, steps }) => steps.map((step) => render(controller, step))),
      summary(steps, options),
    ].join("\n\n"),
  );
  if (steps.some(({ action }) => action === "fail")) process.exitCode = 1;
}

function chosenControllers(config: Config, only: string | undefined): Registered[] {
  const own = deployedControllers(config).filter(({ builtIn }) => !builtIn);
  const chosen = own.filter(({ controller }) => controller.name === (only ?? controller.name));
  if (chosen.length > 0) return chosen;
  const names = own.map(({ controller }) => controller.name).join(", ") || "none";
  throw new UsageError(
    `outboard plan runs the controllers of your own that are switched on (${names}); for a built-in one, set its dryRun`,
  );
}

/** The client stays open until the command ends. */
function open(cluster: ClusterConfig, cleanup: AsyncDisposableStack): Promise<KubeClient> {
  const [opened, closed] = [Promise.withResolvers<KubeClient>(), Promise.withResolvers<void>()];
  cleanup.defer(closed.resolve);
  const hold = (kube: KubeClient) => {
    opened.resolve(kube);
    return closed.promise;
  };
  Promise.try(async () => withKube(await endpointOf(loadKubeconfig(cluster)), hold)).catch(opened.reject);
  return opened.promise;
}

const dry = ({ method, query }: KubeRequest) => (method === "GET" ? query : { ...query, dryRun: "All" });

const byPlace = (a: Step, b: Step) => (a.for ?? "").localeCompare(b.for ?? "", "en");

function render(controller: string, { action, cluster = "the fleet", what, for: owner, diff = [] }: Step): string {
  const verb = { do: "", wait: "wait, because ", fail: "fail, because " }[action as string] ?? `${action} `;
  const heading = `${controller} in ${cluster}${owner ? `, for ${owner},` : ""} would ${verb}${what}`;
  return [heading, ...diff].map((line) => printable(line)).join("\n");
}

function summary(steps: Step[], { aws }: PlanOptions): string {
  const count = (...actions: string[]) => steps.filter(({ action }) => actions.includes(action)).length;
  const counts = ["create", "update", "delete"].map((action) => `${count(action)} to ${action}`);
  const calls = count("call") > 0 ? " A reconcile ends at its first call to AWS, so more may follow." : "";
  const state = aws ? "" : " Without --aws, the controllers found their state empty.";
  return `${[...counts, plural(count("call"), "call"), plural(count("fail"), "failure")].join(", ")}. Nothing was written.${calls}${state}`;
}
