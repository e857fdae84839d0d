// The CRD of a `customResource`. All of this is pure.
import * as z from "zod/mini";
import { choice, expecting, optional, section, text } from "../../shared/config/fields.ts";
import { groupOf } from "../../shared/kube/resources.ts";
import type { CustomResourceOptions } from "../../shared/sdk/custom-resource.ts";
import type { Crd } from "./crds.ts";
import { type Schema, structuralSchemaOf } from "./structural-schema.ts";

const list = (item: z.ZodMiniType) => optional(z.array(item, expecting("a list")));
const column = section({
  name: text("a heading"),
  jsonPath: text("a path such as .spec.size", /^\./),
  type: optional(choice(["string", "integer", "number", "boolean", "date"])),
  description: optional(z.string()),
  priority: optional(z.int()),
});

export const optionsSchema = section({
  apiVersion: text("a group with a dot and a version, such as example.com/v1", /^[a-z0-9-]+(\.[a-z0-9-]+)+\/[a-z]/),
  kind: z.string(),
  plural: z.string(),
  spec: z.custom(Boolean, expecting("a z.object(...)")),
  status: optional(z.unknown()),
  scope: optional(choice(["Namespaced", "Cluster"])),
  description: optional(z.string(expecting("text"))),
  shortNames: list(text("a short name in lower case", /^[a-z][a-z0-9-]*$/)),
  printerColumns: list(column),
  validations: list(section({ rule: z.string(expecting("a CEL expression")), message: optional(z.string()) })),
});

const READY = '.status.conditions[?(@.type=="Ready")]';
const COLUMNS = [
  { name: "Ready", type: "string", jsonPath: `${READY}.status` },
  { name: "Reason", type: "string", jsonPath: `${READY}.reason`, priority: 1 },
  { name: "Age", type: "date", jsonPath: ".metadata.creationTimestamp" },
];

export function crdFor(options: CustomResourceOptions): Crd {
  const { apiVersion, kind, plural, scope = "Namespaced", description, shortNames, printerColumns = [] } = options;
  const spec = structuralSchemaOf(options.spec, "spec");
  const needsSpec = Boolean(spec.required?.length);
  // A status is set field by field, and holds `Ready` before the controller has set any.
  const { required: _, ...status }: Schema = structuralSchemaOf(options.status ?? z.object({}), "status");
  if (status.properties?.conditions) throw new Error("status.conditions is there already; leave it out of the schema");
  const openAPIV3Schema = {
    type: "object",
    description,
    // The default makes the API server fill in the fields' own defaults for an object that has no spec.
    ...(needsSpec && { required: ["spec"] }),
    properties: { spec: needsSpec ? spec : { default: {}, ...spec }, status },
    "x-kubernetes-validations": options.validations,
  };
  const version = {
    name: apiVersion.split("/")[1],
    ...{ served: true, storage: true, subresources: { status: {} }, schema: { openAPIV3Schema } },
    additionalPrinterColumns: [
      ...printerColumns.map((each) => ({ type: "string", ...each })),
      ...COLUMNS.filter(({ name }) => !printerColumns.some((each) => each.name === name)),
    ],
  };
  const group = groupOf(options);
  return JSON.parse(
    JSON.stringify({
      apiVersion: "apiextensions.k8s.io/v1",
      kind: "CustomResourceDefinition",
      metadata: { name: `${plural}.${group}` },
      spec: { group, scope, names: { kind, plural, shortNames }, versions: [version] },
    }),
  );
}
