// From two sightings of an object to hints, alike for the watcher and the webhook.
import { isDeepStrictEqual } from "node:util";
import type { KubeObject } from "../kube/resources.ts";
import type { Change } from "./controller.ts";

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
