// The drains of a fault run. A few names are used for Node after Node. Each Node gets an application under a budget,
// and then either a cause or something that only looks like one.

import assert from "node:assert/strict";
import { NODES } from "../../shared/kube/resources.ts";
import { clock, pause } from "../../shared/time.ts";
import { ec2Events } from "../support/ec2.ts";
import { secondsAgo } from "../support/ec2-drains.ts";
import { healthEvent, hookEvent, rebalanceEvent } from "../support/ec2-groups.ts";
import { nodesOf } from "../support/ec2-nodes.ts";
import { PODS, podsIn, runKubelet } from "../support/ec2-pods.ts";
import { lifecyclesOf } from "../support/simulated-ec2.ts";
import { DrainChecker, EVICTIONS } from "./drain-checker.ts";

export const DRAIN_SETTINGS = { lifecycleHooks: "drain", maxConcurrent: 3, loadBalancerDelay: "0s" };

const NAMES = Array.from({ length: 8 }, (_, i) => `drained-${i}`);
const PODS_EACH = 3;
const inMinutes = (minutes: number) => (Math.ceil(clock.now() / 1000) + 60 * minutes) * 1000;

/** Each sets AWS up, and gives the event to send. */
const CAUSES = {
  spot: ({ id }) => ec2Events.spotInterruption(id),
  hook({ id, group, aws }) {
    aws.hold(id, "drain");
    return hookEvent(id, group, "drain");
  },
  maintenance({ id, start, aws }) {
    aws.schedule(id, start);
    return healthEvent([id], start);
  },
};

const DECOYS = {
  "late warning": ({ id }) => ec2Events.spotInterruption(id, secondsAgo(150)),
  "late hook": ({ id, group }) => hookEvent(id, group, "drain", secondsAgo(400)),
  "ignored recommendation": ({ id }) => rebalanceEvent(id),
  "false stop": ({ id }) => ec2Events.stateChange(id, "stopped"),
  "Karpenter's Node": ({ id }) => ec2Events.spotInterruption(id),
  "warning for its predecessor": ({ predecessor = "i-0ffffffffffffffff" }) => ec2Events.spotInterruption(predecessor),
  "distant maintenance"({ id, aws }) {
    aws.schedule(id, inMinutes(3000));
    return healthEvent([id], inMinutes(3000));
  },
  "cancelled maintenance"({ id, start, aws }) {
    aws.schedule(id, start);
    aws.close(id, "Canceled");
    return healthEvent([id], start, {}, secondsAgo(400));
  },
};

export async function drains({ random, checker, platform }, cluster, namespace: string) {
  const manager = platform.runDisruptionController(cluster);
  const aws = lifecyclesOf({ aws: { in: () => platform.awsIn("us-east-1") } });
  const nodes = nodesOf(cluster);
  const [pods, stopKubelet] = await Promise.all([podsIn(cluster, namespace), runKubelet(cluster)]);
  const watcher = await new DrainChecker(checker).watch(cluster, namespace);
  const { send } = platform;
  /** By the Node's name. */
  const [episodes, predecessors] = [new Map(), new Map()];
  // A voluntary drain never takes the last schedulable Node.
  const spare = await nodes.create(`${namespace}-spare`);
  let group = { name: "", ids: [] };

  async function begin(name: string, chosen?: string) {
    if (group.ids.length === 0) group = aws.group(20, { drain: 300 });
    const id = group.ids.pop();
    const drawn = chosen ?? random.pick(Object.keys(random.chance(0.55) ? CAUSES : DECOYS));
    // Maintenance keeps its turn until it is closed. One turn stays free, so that every drain is owed in the end.
    const kept = [...episodes.values()].filter((each) => each.kind === "maintenance" && !each.isClosed).length;
    const kind = drawn === "maintenance" && kept >= DRAIN_SETTINGS.maxConcurrent - 1 ? "hook" : drawn;
    const episode = {
      ...{ name, id, kind, aws, group: group.name, start: inMinutes(45), predecessor: predecessors.get(name) },
      ...{ providerId: `aws:///us-east-1a/${id}`, app: `app-${id}`, hasCause: false, stopped: new Set() },
      ...{ floor: PODS_EACH - 1, started: PODS_EACH, startedOnNode: PODS_EACH },
    };
    watcher.add(episode);
    const labels = kind === "Karpenter's Node" ? { "karpenter.sh/nodepool": "default" } : {};
    const { metadata } = await nodes.create(name, { providerID: episode.providerId, labels });
    const app = { labels: { app: episode.app } };
    await Promise.all(Array.from({ length: PODS_EACH }, (_, i) => pods.add(`${episode.app}-${i}`, name, app)));
    await pods.budget(episode.app, app.labels, episode.floor, PODS_EACH);
    episode.hasCause = kind in CAUSES;
    if (!episode.hasCause) watcher.tempted();
    send((CAUSES[kind] ?? DECOYS[kind])(episode));
    // Some Nodes go in the middle of their drain.
    const lifeMs = episode.hasCause ? 5000 + random.below(40_000) : 5000 + random.below(10_000);
    episodes.set(name, Object.assign(episode, { uid: metadata.uid, endsAt: clock.now() + lifeMs }));
  }

  async function end(episode) {
    const { name, uid, app, id } = episode;
    episode.isOver = true;
    checker.doomed.add(uid);
    await nodes.delete(name);
    const query = { labelSelector: `app=${app}`, gracePeriodSeconds: 0 };
    await cluster.kube.request({ method: "DELETE", path: `/api/v1/namespaces/${namespace}/pods`, query });
    await pods.dropBudget(app);
    episodes.delete(name);
    predecessors.set(name, id);
  }

  async function advance(episode) {
    const { kind, id, app, start, stopped } = episode;
    const isEmpty = stopped.size === PODS_EACH;
    if (clock.now() > episode.endsAt || (isEmpty && kind === "spot")) return end(episode);
    // A replacement takes a while, and meanwhile the budget is spent.
    if (episode.started - stopped.size < PODS_EACH && random.chance(0.4))
      await pods.add(`${app}-${episode.started++}`, "elsewhere", { labels: { app } });
    if (kind === "maintenance" && !episode.isClosed && random.chance(isEmpty ? 0.3 : 0.02)) {
      episode.isClosed = true;
      aws.close(id, random.pick(["Completed", "Canceled"]));
      send(healthEvent([id], start, { statusCode: "closed" }));
    }
  }

  /** `kind` chooses the cause or decoy of the next Node, which is otherwise drawn. */
  async function step({ begins = true, kind = undefined } = {}) {
    await Promise.all([...episodes.values()].map(advance));
    const free = NAMES.filter((name) => !episodes.has(name));
    if (begins && free.length > 0) await begin(random.pick(free), kind);
    await pause(500);
  }

  return {
    cluster,
    mustTest: [EVICTIONS],
    step,
    rest: () => step({ begins: false }),
    /**
     * On busy cores the drain queue can lag by more than a Node lives, and each successor adds to the lag. So the
     * churn ends, and a Node with a hook, whose cause cannot be lost, waits for its drain.
     */
    overtime() {
      const held = [...episodes.values()].filter(({ kind }) => kind === "hook");
      for (const episode of held) episode.endsAt = Number.POSITIVE_INFINITY;
      return step({ begins: held.length === 0, kind: "hook" });
    },
    /** Lets every drain finish. */
    async windDown() {
      for (const episode of episodes.values()) {
        episode.floor = 0;
        await pods.dropBudget(episode.app);
      }
    },
    /** A Spot warning that the bus dropped, or the table lost, is found by nothing. */
    async check() {
      for (const { name, kind, id, isClosed, hasCause } of episodes.values()) {
        if (kind === "spot") continue;
        const { spec } = await cluster.kube.get(NODES, { name });
        const left = await cluster.kube.list(PODS, { namespace, fieldSelector: `spec.nodeName=${name}` });
        const what = `${name} (${id}), after ${isClosed ? "closed " : ""}${kind}`;
        assert.equal(spec.unschedulable === true, hasCause && !isClosed, `the cordon of ${what}`);
        if (!isClosed) assert.equal(left.length, hasCause ? 0 : PODS_EACH, `the pods of ${what}`);
        assert.deepEqual(aws.completions(id), kind === "hook" ? ["drain CONTINUE"] : [], `the hook of ${what}`);
      }
    },
    cleanUp() {
      checker.doomed.add(spare.metadata.uid);
      return Promise.all([nodes.delete(spare.metadata.name), ...[...episodes.values()].map(end)]);
    },
    async stop() {
      stopKubelet();
      watcher.stop();
      await manager?.stop();
    },
  };
}
