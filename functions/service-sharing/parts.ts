// Divides the sweep of a large fleet into steps, each of which fits one invocation. All of this is pure.

/** A step compares this many clusters with their sources, and lists at most as many further clusters for those. */
export const CLUSTERS_PER_PART = 100;

export interface Position {
  /** The clusters up to this name are done. */
  cluster: string;
  /** In the part that follows them, the Services up to this id are done. */
  service: string;
}

export const START: Position = { cluster: "", service: "" };

export interface Step {
  part: string[];
  /** The part, and the sources of the Services. */
  listed: Set<string>;
  services: string[];
  /** Services with more sources than a step may list. Each needs a pass of its own, once in a sweep. */
  tooWide: string[];
  next: Position | undefined;
}

/** `sources` has each recorded Service's. `always` are the sources of any other. */
export function stepAt(
  at: Position,
  clusters: readonly string[],
  sources: ReadonlyMap<string, readonly string[]>,
  always: readonly string[],
): Step {
  const rest = clusters.filter((name) => name > at.cluster).sort();
  const part = rest.slice(0, CLUSTERS_PER_PART);
  const step: Step = { part, listed: new Set([...part, ...always]), services: [], tooWide: [], next: undefined };
  for (const id of [...sources.keys()].filter((each) => each > at.service).sort()) {
    const own = new Set([...always, ...(sources.get(id) ?? [])]);
    if (own.size > CLUSTERS_PER_PART) {
      if (at.cluster === START.cluster) step.tooWide.push(id);
      continue;
    }
    const more = step.listed.union(own);
    if (more.size > 2 * CLUSTERS_PER_PART) return { ...step, next: { ...at, service: step.services.at(-1) ?? "" } };
    step.listed = more;
    step.services.push(id);
  }
  return { ...step, next: rest.length > part.length ? { cluster: part.at(-1) ?? "", service: "" } : undefined };
}
