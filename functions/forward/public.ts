// `outboard-k8s/forward`: what a consumer of the events needs.
import type { EventDetail, ObjectDetail } from "./detail.ts";

export type { EventDetail, ObjectDetail };

export const SOURCE = "outboard.forward";

/** The object is new, or has come to match a rule. */
export const CREATED = "Kubernetes Object Created";
export const UPDATED = "Kubernetes Object Updated";
/** A live read showed that the object of this UID is gone. */
export const DELETED = "Kubernetes Object Deleted";
/** The object still exists, but has changed so that no rule selects it. */
export const UNMATCHED = "Kubernetes Object Unmatched";
/** A Kubernetes Event was recorded, or has been repeated. */
export const EVENT = "Kubernetes Event";

export type ForwardedEvent =
  | { "detail-type": typeof CREATED | typeof UPDATED | typeof DELETED | typeof UNMATCHED; detail: ObjectDetail }
  | { "detail-type": typeof EVENT; detail: EventDetail };
