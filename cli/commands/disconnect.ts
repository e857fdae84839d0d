import { createInterface } from "node:readline";
import type { Command } from "commander";
import { inCluster } from "../../infra/cluster/kubeconfig.ts";
import { clusterNamed } from "../../shared/config/lookup.ts";
import { UsageError } from "../../shared/errors.ts";
import { readClusterUid, readMarker } from "../../shared/fleet/marker.ts";
import { type Pin, pinKey } from "../../shared/fleet/pin.ts";
import { requireAdoption } from "../../shared/ipam/membership.ts";
import { eksAccessOf, setAccessEntry } from "../eks.ts";
import { clusterSteps, type Step, tableSteps } from "../leave.ts";
import { say } from "../output.ts";
import { Queues } from "../queues.ts";
import { operating, ownerOf, type Target, withTarget } from "../target.ts";

interface Options {
  cluster: string;
  gone?: boolean;
  yes?: boolean;
}

export function disconnect(program: Command): void {
  operating(program, "disconnect", "remove Outboard from a cluster, or release what a destroyed one held")
    .requiredOption("--cluster <name>", "the cluster")
    .option("--gone", "the cluster no longer exists: release its claims and routes")
    .option("--yes", "do not ask")
    .action(withTarget<Options>((target, options) => (options.gone ? forget : leave)(target, options)));
}

async function leave(target: Target, options: Options): Promise<void> {
  const cluster = clusterNamed(target.config, options.cluster);
  const isHub = target.config.multiClusterService?.hub === cluster.name;
  const [owner, pin, eks] = await Promise.all([
    ownerOf(target),
    target.table.get<Pin>(pinKey(cluster.name)),
    eksAccessOf(target, cluster),
  ]);
  await inCluster(cluster, async (kube) => {
    const [uid, marker] = await Promise.all([readClusterUid(kube), readMarker(kube)]);
    if (pin && pin.uid !== uid)
      throw new Error(`another cluster answers as ${cluster.name}; check the context, or use --gone`);
    if (!pin && !marker) throw new Error(`cluster ${cluster.name} is not connected`);
    const isOurs = !marker || (marker.owner === owner && marker.cluster === cluster.name);
    if (!isOurs) say(`The cluster now belongs to ${marker.owner}, as ${marker.cluster}, so nothing in it is touched.`);
    const entry = eks
      ? [{ what: "delete our EKS access entry", run: () => setAccessEntry(target, cluster, eks, false) }]
      : [];
    await carryOut(
      [cutOff(target, cluster.name), ...entry, ...(isOurs ? await clusterSteps(kube, cluster.name, isHub) : [])],
      options,
    );
  });
  if (isHub) say("It was the hub: the members keep their copies until they are disconnected too.");
  say("Its Nodes keep their CIDRs, so its claims and routes stay. Once it is destroyed, release them with --gone.");
}

async function forget(target: Target, options: Options): Promise<void> {
  const { config, table } = target;
  const name = options.cluster;
  const cluster = config.clusters.find((each) => each.name === name);
  const steps = await tableSteps(target, name);
  if (!cluster && steps.length === 0)
    throw new UsageError(`the deployment knows no cluster named ${JSON.stringify(name)}`);

  const answer = async () => cluster && inCluster(cluster, readClusterUid);
  const [uid, pin] = await Promise.all([answer().catch(() => undefined), table.get<Pin>(pinKey(name))]);
  if (uid && uid === (pin?.uid ?? uid)) {
    throw new Error(
      `cluster ${name} still answers, and releasing its CIDRs would hand them out twice; leave out --gone`,
    );
  }
  say("If any of its Nodes still runs, its CIDR will be handed out twice.");
  await carryOut([cutOff(target, name), ...steps], options);
  await new Queues(target).resync({});
}

function cutOff({ credentials, table }: Target, name: string): Step {
  return {
    what: "erase its stored credential",
    async run() {
      if (await credentials.exists(name)) await credentials.write(name, { state: "disconnected" });
      await table.update<Pin>(pinKey(name), (pin) => (pin?.webhookDigest ? { uid: pin.uid } : undefined));
      await requireAdoption(table, (member) => member === name);
    },
  };
}

async function carryOut(steps: Step[], { cluster, yes }: Options): Promise<void> {
  say(`For cluster ${cluster}, this will:\n${steps.map(({ what }) => `  - ${what}`).join("\n")}`);
  if (!yes && !(await agrees())) throw new Error("nothing was changed");
  for (const step of steps) await step.run();
  say(`${cluster}: disconnected`);
}

async function agrees(): Promise<boolean> {
  process.stderr.write("Go on? [y/N] ");
  for await (const line of createInterface({ input: process.stdin })) return /^y(es)?$/i.test(line.trim());
  return false;
}
