// The cordon and the load balancer label, and the annotation that says which of them are ours. One fenced patch
// writes them together, so the Node itself always knows what there is to undo.
import { updateObject } from "../../shared/kube/conflicts.ts";
import { isSetByOthers } from "../../shared/kube/ownership.ts";
import { type KubeClient, NODES, type Node, timestamp } from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";

export const MARKS = "outboard.dev/drain";
export const EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers";

/** A Node that is only cordoned keeps its pods, so it stays in load balancers. */
export type Level = "none" | "cordon" | "drain";

interface Marks {
  since?: string | undefined;
  /** When a Spot warning was given. Unlike other causes, AWS cannot be asked for it again. */
  warned?: string | undefined;
  cordoned: boolean;
  excluded: boolean;
}

/** An annotation that cannot be read proves nothing to be ours. */
export function marksOf({ metadata }: Node): Marks {
  try {
    const { since, warned, cordoned, excluded } = JSON.parse(metadata.annotations?.[MARKS] ?? "{}");
    const time = (text: unknown) => (typeof text === "string" && Date.parse(text) > 0 ? text : undefined);
    return { since: time(since), warned: time(warned), cordoned: cordoned === true, excluded: excluded === true };
  } catch {
    return { cordoned: false, excluded: false };
  }
}

/** Undefined if the Node is as it should be. */
export function patchFor(node: Node, level: Level, now: number, warnedAt?: number) {
  const { uid, resourceVersion, labels = {}, annotations = {} } = node.metadata;
  const had = marksOf(node);
  const cordon = decide(level !== "none", node.spec?.unschedulable === true, () => {
    return had.cordoned && !isSetByOthers(node, ["spec", "unschedulable"]);
  });
  const label = decide(level === "drain", EXCLUDED in labels, () => {
    return had.excluded && !isSetByOthers(node, ["metadata", "labels", EXCLUDED]);
  });
  const warned = warnedAt === undefined ? had.warned : timestamp(warnedAt);
  const marks: Marks = { since: had.since ?? timestamp(now), warned, cordoned: cordon.ours, excluded: label.ours };
  const annotation = level === "none" ? undefined : JSON.stringify(marks);
  if (!cordon.change && !label.change && annotation === annotations[MARKS]) return undefined;
  return {
    metadata: {
      uid,
      resourceVersion,
      annotations: { [MARKS]: annotation ?? null },
      ...(label.change && { labels: { [EXCLUDED]: label.ours ? "true" : null } }),
    },
    ...(cordon.change && { spec: { unschedulable: cordon.ours ? true : null } }),
  };
}

/** Whether to write a mark, and whether it is ours afterwards. */
function decide(wanted: boolean, present: boolean, isOurs: () => boolean) {
  if (!present) return { change: wanted, ours: wanted };
  return isOurs() ? { change: !wanted, ours: wanted } : { change: false, ours: false };
}

/** Brings a Node to the level that `levelOf` gives for it, which is asked again if the Node changes meanwhile. */
export async function mark(
  kube: KubeClient,
  seen: Node,
  levelOf: (node: Node) => Level,
  warnedAt?: number,
): Promise<void> {
  const marked = await updateObject(kube, NODES, seen, async (node) => {
    const patch = patchFor(node, levelOf(node), clock.now(), warnedAt);
    return patch ? kube.patch(NODES, node.metadata, patch) : node;
  });
  if (!marked) throw new Error(`Node ${seen.metadata.name} was deleted or replaced`);
}
