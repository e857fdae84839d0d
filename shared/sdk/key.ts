// A key names one piece of work.

export interface Key {
  /** A Kubernetes kind, or any other word that the controller gives to a piece of work. */
  kind: string;
  name: string;
  namespace?: string | undefined;
  uid?: string | undefined;
  /** A `resourceVersion` at which the object was seen. It is left out if the hint has waited long in the queue. */
  version?: string | undefined;
  /** A few facts about an object that was seen to go, since they cannot be read again. */
  tombstone?: Record<string, string> | undefined;
}

/** In place of a cluster's name, for a key that belongs to the whole fleet. */
export const FLEET = "*";

/** A key, and the cluster it belongs to if that is not the one at hand. */
export type RoutedKey = Key & { cluster?: string };

/** The key that asks for a sweep of its cluster. */
export const SWEEP: Key = { kind: "Sweep", name: "all" };

/** The kind of the keys that schedules yield. No Kubernetes kind begins in lower case. */
export const SCHEDULE = "schedule";
