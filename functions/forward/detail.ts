// The `detail` of each published event. docs/forward.schema.json is made from this, and functions use only its types.
import * as z from "zod/mini";
import { fields } from "../../shared/sdk.ts";

const { about } = fields;
const text = (description: string) => about(z.string(), description);
const labels = (description: string) => about(z.record(z.string(), z.string()), description);
const values = (description: string) => about(z.optional(z.record(z.string(), z.unknown())), description);

const common = {
  id: text("The same in every delivery of this event"),
  sequence: about(z.int(), "Grows with each event of the object of this cluster, kind, namespace and name"),
  cluster: z.object({ name: text("The cluster's name in the configuration"), labels: labels("The cluster's labels") }),
  apiVersion: z.string(),
  kind: z.string(),
  namespace: about(z.optional(z.string()), "Absent for a kind that has no namespaces"),
  name: z.string(),
  uid: z.string(),
  createdAt: text("The object's creationTimestamp"),
  labels: labels("The object's labels, as last seen while a rule selected it"),
  truncated: about(z.boolean(), "Whether the fields, or most labels, were left out because of their size"),
};

export const objectDetail = z.object({
  ...common,
  changed: about(z.array(z.string()), "In an update, the named paths that changed, or without any the object's parts"),
  fields: values("The named fields, nested as in the object. Only in Created and Updated"),
  previous: values("The named fields as they were before. In all but Created"),
});

export const eventDetail = z.object({
  ...common,
  type: text("Normal or Warning"),
  reason: z.string(),
  message: text("Its first 4,000 characters"),
  count: about(z.int(), "How often it has happened so far"),
  reportedBy: text("The component that recorded it, or an empty string"),
  object: about(
    z.object({
      apiVersion: z.string(),
      kind: z.string(),
      namespace: z.optional(z.string()),
      name: z.string(),
      uid: z.string(),
    }),
    "What the Event is about",
  ),
});

export type ObjectDetail = z.output<typeof objectDetail>;
export type EventDetail = z.output<typeof eventDetail>;
