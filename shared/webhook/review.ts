// Reads an AdmissionReview. All of this is pure.
import * as z from "zod/mini";
import type { KubeObject } from "../kube/resources.ts";

/** Two objects of etcd's largest size, as JSON. */
export const MAX_BODY_BYTES = 4 * 1024 * 1024;

const word = z.string().check(z.minLength(1), z.maxLength(253));
const object = z.nullish(
  z.looseObject({ metadata: z.looseObject({ name: word, uid: word, namespace: z.optional(word) }) }),
);

const schema = z.object({
  apiVersion: z.literal("admission.k8s.io/v1"),
  kind: z.literal("AdmissionReview"),
  request: z.object({
    uid: word,
    resource: z.object({ group: z.string(), resource: word }),
    subResource: z.optional(z.string()),
    dryRun: z.nullish(z.boolean()),
    object,
    oldObject: object,
  }),
});

export interface Review {
  uid: string;
  group: string;
  plural: string;
  /** The objects are then `Scale`s, which share only their name and UID with the real one. */
  isScale: boolean;
  dryRun: boolean;
  before: KubeObject | undefined;
  /** Undefined if the object is going. */
  after: KubeObject | undefined;
}

export function parseReview(body: string): Review | undefined {
  try {
    const { uid, resource, subResource, dryRun, object, oldObject } = schema.parse(JSON.parse(body)).request;
    const [before, after] = [oldObject, object].map((each) => (each ?? undefined) as KubeObject | undefined);
    // Taking the last finalizer off is what deletes an object, and no other review follows.
    const { deletionTimestamp, finalizers = [] } = after?.metadata ?? {};
    const going = deletionTimestamp && finalizers.length === 0 && before?.metadata.finalizers?.length;
    const kind = { group: resource.group, plural: resource.resource, isScale: subResource === "scale" };
    return { uid, ...kind, dryRun: dryRun === true, before, after: going ? undefined : after };
  } catch {
    return undefined;
  }
}

export function admit({ uid }: Review) {
  return { apiVersion: "admission.k8s.io/v1", kind: "AdmissionReview", response: { uid, allowed: true } };
}
