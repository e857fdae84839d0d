import pMap from "p-map";
import { listNodes } from "../../shared/kube/nodes.ts";
import { fixFor } from "../../shared/sdk/fixes.ts";
import { type Context, done, messageOf, type Node, type Outcome, observe } from "../../shared/sdk.ts";
import { secondsSince } from "../../shared/time.ts";
import { metrics } from "./metrics.ts";
import { isManaged, isReady, isUninitialised, keyOf, waitedSeconds } from "./node-state.ts";
import { Pass } from "./pass.ts";
import { Records } from "./records.ts";
import type { Settings } from "./settings.ts";
import { warnOf } from "./warnings.ts";

/** A cluster's first Node may be ahead of EC2. That is no cause for alarm. */
const YOUNG_SECONDS = 60;

export async function sweep(context: Context<Settings>): Promise<void> {
  const records = new Records(context);
  // Read before the list, so that every record's Node is either in the list or gone.
  const stored = await records.all();
  const nodes = (await listNodes(context.kube)).filter(isManaged);
  const waits = nodes.filter(isUninitialised).map(waitedSeconds);
  if (waits.length > 0) observe(metrics.longestWait, Math.max(...waits), { Cluster: context.cluster.name });

  const pass = await Pass.begin(context, nodes, true);
  const outcomes = await pass.run();
  const errors = pass.sought.flatMap(({ finding }) => (finding.is === "error" ? [finding.error] : []));
  await followUp(
    context,
    nodes,
    outcomes.map((outcome, i) => (pass.sought[i]?.finding.is === "error" ? done : outcome)),
  );

  const young = Math.min(YOUNG_SECONDS, context.settings.deleteGracePeriod);
  if (nodes.some(({ metadata }) => secondsSince(metadata.creationTimestamp) >= young)) await pass.trustsEc2();
  // For Nodes that EC2 gave no answer about, the sweep is repeated as a whole, which keeps them in one batch.
  if (errors.length > 0) throw errors[0];

  const live = new Set(nodes.map(({ metadata }) => metadata.uid));
  const stale = stored.filter(({ uid }) => !live.has(uid));
  await pMap(stale, (item) => records.drop(item), { concurrency: 8, signal: context.signal });
}

/** Hands on what cannot wait for the next sweep. A mere refresh can. */
async function followUp(context: Context, nodes: Node[], outcomes: Outcome[]): Promise<void> {
  const keys = nodes.flatMap((node, i) => {
    const outcome = outcomes[i];
    if (!outcome || outcome.is === "done") return [];
    if ("error" in outcome) {
      context.log.warn("could not bring a Node up to date", {
        object: node.metadata.name,
        error: messageOf(outcome.error),
      });
    }
    if (outcome.is === "retry") {
      warnOf(context, node, "ReconcileFailed", messageOf(outcome.error), fixFor(outcome.error));
    }
    const delay = outcome.is === "again" ? Math.ceil(outcome.delaySeconds ?? 1) : 1;
    const urgent = outcome.is !== "terminal" && (isUninitialised(node) || !isReady(node));
    return urgent && delay < context.config.sweepInterval ? [{ key: keyOf(node), delay }] : [];
  });
  for (const [delay, group] of Map.groupBy(keys, ({ delay }) => delay)) {
    await context.enqueue(
      group.map(({ key }) => key),
      delay,
    );
  }
}
