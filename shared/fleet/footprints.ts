// The marker records each controller that has been installed in its cluster, so that what the controller leaves behind
// can be reported and undone even when its code and its deployment are gone.
import * as z from "zod/mini";
import type { State } from "../aws/state.ts";
import { own } from "../config/groups.ts";
import type { KubeClient } from "../kube/client.ts";
import { updateObject } from "../kube/conflicts.ts";
import { CONFIG_MAPS, groupOf, type Resource } from "../kube/resources.ts";
import { HEALTH_CONTROLLER, kebab, WATCHER } from "../names.ts";
import type { Profile } from "./description.ts";
import { MARKER } from "./marker.ts";

export interface Footprint {
  /** The kinds that may carry its finalizer. A built-in controller's copies and cordons follow from its name. */
  finalizes: Resource[];
  /** It was installed ahead of its deployment or admission, so its absence does not show that it has stopped. */
  isAhead?: boolean | undefined;
}

/** By controller. */
export type Footprints = Record<string, Footprint>;

/** In the `clusters` controller's state: the controllers that were installed ahead, and have since been seen to run. */
const SEEN = "seenRunning";

const word = z.string().check(z.regex(/^[A-Za-z0-9][\w.-]*(\/\w+)?$/));
const schema = z.record(
  z.string().check(z.regex(/^[a-z][A-Za-z0-9]*$/)),
  z.object({
    finalizes: z.array(z.object({ apiVersion: word, kind: word, plural: word })),
    isAhead: z.optional(z.boolean()),
  }),
);

/** Undefined if there is no record, as in a marker of 0.2, or if someone has garbled it. */
export function parseFootprints(text: string | undefined): Footprints | undefined {
  try {
    return schema.parse(JSON.parse(text ?? ""));
  } catch {
    return undefined;
  }
}

const isController = (identity: string) => identity !== HEALTH_CONTROLLER && identity !== WATCHER;

/** Of the profile's controllers. Those that are not `running` are installed ahead. */
export function footprintsOf({ controllers, finalizers }: Profile, running?: readonly string[]): Footprints {
  const footprintOf = (name: string): Footprint => ({
    finalizes: finalizers
      .filter(({ finalizer }) => finalizer.endsWith(`/${kebab(name)}`))
      .map(({ resource: { apiVersion, kind, plural } }) => ({ apiVersion, kind, plural })),
    isAhead: running?.includes(name) === false || undefined,
  });
  return Object.fromEntries(controllers.flatMap(({ name }) => (isController(name) ? [[name, footprintOf(name)]] : [])));
}

/** For a marker without a record: each controller that has an identity in the cluster. */
export function footprintsOfIdentities(identities: readonly string[]): Footprints {
  return Object.fromEntries(identities.filter(isController).map((name) => [name, { finalizes: [] }]));
}

/** Nothing is forgotten. Of two versions of one kind, the later stays. */
export function mergeFootprints(...all: Footprints[]): Footprints {
  const merged = new Map<string, Footprint>();
  for (const [name, next] of all.flatMap((each) => Object.entries(each))) {
    const { finalizes = [], isAhead } = merged.get(name) ?? { isAhead: true };
    const kinds = new Map([...finalizes, ...next.finalizes].map((kind) => [`${groupOf(kind)} ${kind.plural}`, kind]));
    merged.set(name, { finalizes: [...kinds.values()], isAhead: isAhead && next.isAhead });
  }
  return Object.fromEntries(merged);
}

export async function updateFootprints(kube: KubeClient, change: (recorded: Footprints) => Footprints): Promise<void> {
  const seen = await kube.get(CONFIG_MAPS, MARKER);
  if (!seen) return;
  await updateObject(kube, CONFIG_MAPS, seen, async (marker) => {
    const { uid, resourceVersion } = marker.metadata;
    const controllers = JSON.stringify(change(parseFootprints(marker.data?.controllers) ?? {}));
    if (controllers === marker.data?.controllers) return marker;
    return kube.patch(CONFIG_MAPS, MARKER, { metadata: { uid, resourceVersion }, data: { controllers } });
  });
}

// In the following, `state` is the `clusters` controller's in that cluster.

export async function noteRunning(footprints: Footprints, running: readonly string[], state: State): Promise<void> {
  const begun = running.filter((name) => own(footprints, name)?.isAhead);
  if (begun.length > 0) await state.update<string[]>(SEEN, (seen = []) => [...new Set([...seen, ...begun])]);
}

/** The controllers that have run in the cluster, do not now, and have not been pruned. */
export async function stoppedIn(footprints: Footprints, running: readonly string[], state: State): Promise<string[]> {
  const absent = Object.entries(footprints).filter(([name]) => !running.includes(name));
  const seen = absent.some(([, { isAhead }]) => isAhead) ? await state.get<string[]>(SEEN) : undefined;
  return absent.flatMap(([name, { isAhead }]) => (!isAhead || seen?.includes(name) ? name : [])).sort();
}

export async function forgetFootprints(kube: KubeClient, names: readonly string[], state: State): Promise<void> {
  await updateFootprints(kube, (all) =>
    Object.fromEntries(Object.entries(all).filter(([name]) => !names.includes(name))),
  );
  await state.update<string[]>(SEEN, (seen) => seen?.filter((name) => !names.includes(name)));
}
