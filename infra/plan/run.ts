// Runs one of the operator's controllers once, in this process, behind the gate of a dry run.

import pMap from "p-map";
import type { Table } from "../../shared/aws/table.ts";
import type { Config } from "../../shared/config/schema.ts";
import { Contexts } from "../../shared/engine/contexts.ts";
import { Budget } from "../../shared/engine/deadline.ts";
import { Engine } from "../../shared/engine/engine.ts";
import { keyId } from "../../shared/engine/hint.ts";
import type { KeyState } from "../../shared/engine/keys.ts";
import { Reporter } from "../../shared/engine/reporter.ts";
import type { Delivery } from "../../shared/engine/requeue.ts";
import type { Task } from "../../shared/engine/retry.ts";
import { type Job, Runner } from "../../shared/engine/runner.ts";
import { runOf } from "../../shared/engine/schedule.ts";
import { messageOf } from "../../shared/errors.ts";
import { Control } from "../../shared/fleet/control.ts";
import type { Deployment } from "../../shared/fleet/deployment.ts";
import type { Send } from "../../shared/kube/transport.ts";
import { FLEET, type Key, SCHEDULE, SWEEP } from "../../shared/sdk/key.ts";
import { bundledFilesOf, type Registered } from "../controllers/registry.ts";
import type { Recorder } from "./recorder.ts";

const AT_ONCE = { concurrency: 8 };
/** A key may enqueue others, and those others again. */
const MAX_ROUNDS = 10;

export interface Surroundings {
  config: Config;
  /** It is only read. */
  table: Table;
  /** The way to each cluster. */
  send(cluster: string): Send;
  recorder: Recorder;
}

/** Sweeps those clusters, runs each schedule as if it were due, and reconciles each key that this yields, once. */
export async function rehearse(registered: Registered, clusters: string[], surroundings: Surroundings): Promise<void> {
  const { controller } = registered;
  const engine = new Engine(controller, deploymentOf(controller.name, surroundings), bundledFilesOf(registered));
  const [seen, queued] = [new Set<string>(), [] as Delivery[]];
  Object.assign(engine.requeuer, { send: async (delivery: Delivery) => void queued.push(delivery) });

  async function reconcile(cluster: string, task: Task, state?: KeyState): Promise<void> {
    const id = `${cluster} ${keyId(task.key)}`;
    if (seen.has(id) && !state) return;
    seen.add(id);
    const budget = new Budget(1000 * (task.key.kind === SWEEP.kind ? 900 : (controller.timeoutSeconds ?? 60)));
    const contexts = new Contexts(engine, cluster, budget.work);
    const inPlace = async (tasks: Task[]) => (await pMap(tasks, (each) => reconcile(cluster, each), AT_ONCE)).length;
    const runner = new Runner(
      engine,
      budget,
      cluster,
      contexts,
      new Reporter(engine, budget, cluster, contexts),
      inPlace,
    );
    const job = { task, activity: { hints: [], writes: [] }, known: { state } } as Job;
    const [ran] = await runner.run([job]).finally(() => budget.end());
    if (ran && "error" in ran.outcome) {
      const { kind, namespace, name } = task.key;
      const about = kind === SWEEP.kind ? "the sweep" : `${kind} ${[namespace, name].filter(Boolean).join("/")}`;
      const action = ran.outcome.is === "again" && ran.outcome.delaySeconds !== undefined ? "wait" : "fail";
      surroundings.recorder.add({ action, cluster, for: about, what: messageOf(ran.outcome.error) });
    }
    if (ran?.sweep?.cursor !== undefined)
      await reconcile(cluster, task, { sweep: { ...ran.sweep.position, cursor: ran.sweep.cursor } });
  }

  const swept = [...(engine.sweepsEachCluster ? clusters : []), ...(controller.sweepFleet ? [FLEET] : [])];
  for (const cluster of swept) await reconcile(cluster, taskOf(SWEEP));
  for (const cluster of [...clusters, FLEET]) {
    for (const schedule of engine.schedulesIn(cluster))
      await reconcile(cluster, taskOf({ kind: SCHEDULE, name: schedule.name }), { lastRun: runOf(schedule, 0) });
  }
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const due = queued.splice(0).filter(({ cluster }) => cluster === FLEET || clusters.includes(cluster));
    await pMap(due, ({ cluster, key }) => reconcile(cluster, taskOf(key)), AT_ONCE);
  }
}

const taskOf = (key: Key): Task => ({ key, attempt: 0, waits: 0, tokens: [] });

/** As much of a deployment as a dry run uses. It has the operator's access to the clusters, and is never paused. */
function deploymentOf(name: string, { config: given, table: live, send }: Surroundings): Deployment {
  const dry = <Holder extends Record<string, unknown>>(holder: Holder): Holder =>
    holder[name] ? { ...holder, [name]: { ...(holder[name] as object), dryRun: true } } : holder;
  const config = { ...dry(given), clusters: given.clusters.map(dry) };
  const table = live.gated(async () => false);
  // A further gate would replace this one.
  table.gated = (permits) => live.gated((key) => permits(key).then(() => false));
  const control = Object.assign(new Control(table), { checkPause: async () => {} });
  const yes = async () => true;
  const connection = (cluster: string) => ({ send: send(cluster), verify: yes, verifyNow: yes, hasJoined: yes });
  return { config, table, control, connection, fleet: async () => config } as unknown as Deployment;
}
