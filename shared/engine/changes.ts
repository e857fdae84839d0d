// From two sightings of an object to hints, alike for the watcher and the webhook.
import { isDeepStrictEqual } from "node:util";
import pMap from "p-map";
import { messageOf } from "../errors.ts";
import type { KubeObject } from "../kube/resources.ts";
import type { Context } from "../sdk/context.ts";
import type { Controller } from "../sdk/definition.ts";
import type { RoutedKey } from "../sdk/key.ts";
import { type Change, type Seen, type Watch, watchesOf } from "../sdk/watch.ts";
import type { Routing, UnmappedChange } from "./hint.ts";

/** What is remembered of an object that a watch cares about. */
export interface Sighting {
  uid: string;
  view: unknown;
}

/** `after` is undefined if the object is gone or no longer matters. A reused name is two changes. */
export function changesBetween(
  where: Pick<Change<unknown>, "cluster" | "namespace" | "name" | "version">,
  before: Sighting | undefined,
  after: Sighting | undefined,
): Change<unknown>[] {
  if (before && after && before.uid !== after.uid) {
    const gone = changesBetween({ ...where, version: undefined }, before, undefined);
    return [...gone, ...changesBetween(where, undefined, after)];
  }
  const uid = (after ?? before)?.uid;
  if (uid === undefined || isDeepStrictEqual(before?.view, after?.view)) return [];
  return [{ ...where, uid, before: before?.view, after: after?.view }];
}

export function sighting({ metadata }: KubeObject, view: unknown): Sighting | undefined {
  return view === undefined ? undefined : { uid: metadata.uid, view };
}

/** Maps the webhook's changes with the controller's own rights. One that cannot be mapped is left to the sweep. */
export async function mapChanges(
  controller: Controller,
  context: Context,
  changes: UnmappedChange[],
): Promise<(RoutedKey & Routing)[]> {
  const cluster = context.cluster.name;
  const watchesIn = (name: string) =>
    context.clusters.some((each) => each.name === name) ? watchesOf(controller, context.in(name)) : [];

  async function viewsIn(
    where: string,
    watch: Watch,
    namespace: string | undefined,
    fieldSelector = watch.fieldSelector,
  ) {
    const views = new Map<string, unknown>();
    if (!watchesIn(where).some(({ resource }) => resource.plural === watch.resource.plural)) return views;
    const options = { namespace, labelSelector: watch.labelSelector, fieldSelector };
    await context.in(where).kube.scan(watch.resource, options, (object) => {
      const view = watch.view(object, where);
      if (view !== undefined) views.set(object.metadata.name, view);
    });
    return views;
  }

  async function keysOf({ watch: index, plural, namespace, name, uid, cause, before, after }: UnmappedChange) {
    const watch = watchesIn(cluster)[index];
    // A deployment has changed the watches since.
    if (watch?.resource.plural !== plural) return [];
    const byName = `metadata.name=${name.replace(/[\\,=]/g, "\\$&")}`;
    const current =
      before === undefined && after === undefined
        ? (await viewsIn(cluster, watch, namespace, byName)).get(name)
        : after;
    if (before === undefined && current === undefined) return [];
    const change = { cluster, namespace, name, uid, version: undefined, before, after: current };
    // With no memory of other kinds, the mapping is run until it asks for nothing that has not been listed for it.
    for (const listed = new Map<string, Map<string, unknown>>(); ; ) {
      const missing: Promise<unknown>[] = [];
      const seen = (other: Watch, namespace: string | undefined, where = cluster, { ifAtHand = false } = {}) => {
        const id = JSON.stringify([where, other.resource.plural, namespace]);
        if (!listed.has(id) && !ifAtHand)
          missing.push(context.once(id, () => viewsIn(where, other, namespace)).then((views) => listed.set(id, views)));
        return listed.get(id) ?? new Map();
      };
      const keys = watch.keys(change, seen as Seen);
      if (missing.length === 0) return keys.map((key) => ({ ...key, causes: cause ? [cause] : undefined }));
      await Promise.all(missing);
    }
  }

  const unmapped = ({ name }: UnmappedChange, error: unknown) => {
    context.log.warn("could not route a change; left to the sweep", { object: name, error: messageOf(error) });
    return [];
  };
  return (
    await pMap(changes, (change) => keysOf(change).catch((error) => unmapped(change, error)), { concurrency: 8 })
  ).flat();
}
