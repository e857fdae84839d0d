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
  /** Services with more sources than a step may list. Each needs a pass of its own. */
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
  const least = new Set([...part, ...always]);
  const fits = (all: Set<string>) => all.size <= 2 * CLUSTERS_PER_PART;
  const step: Step = { part, listed: least, services: [], tooWide: [], next: undefined };
  let service = at.service;
  for (const id of [...sources.keys()].filter((each) => each > at.service).sort()) {
    const own = new Set(sources.get(id));
    const more = step.listed.union(own);
    if (fits(more)) {
      step.listed = more;
      step.services.push(id);
    } else if (fits(least.union(own))) return { ...step, next: { ...at, service } };
    else step.tooWide.push(id);
    service = id;
  }
  return { ...step, next: rest.length > part.length ? { cluster: part.at(-1) ?? "", service: "" } : undefined };
}
