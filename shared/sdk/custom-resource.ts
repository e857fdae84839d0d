// A custom kind whose CRD and types both come from one zod schema.
import type { StandardSchema } from "../config/controller-settings.ts";
import type { Condition } from "../kube/conditions.ts";
import type { Resource } from "../kube/resources.ts";

/** A rule in CEL, which the API server checks at each write. */
export interface ValidationRule {
  rule: string;
  message?: string;
}

export interface PrinterColumn {
  name: string;
  /** Such as `.spec.size`. */
  jsonPath: string;
  /** The default is `string`. */
  type?: "string" | "integer" | "number" | "boolean" | "date";
  description?: string;
  /** Above 0, only `kubectl get -o wide` shows the column. */
  priority?: number;
}

export interface CustomResourceOptions<Spec = unknown, Status = unknown, Kind extends string = string> {
  apiVersion: string;
  kind: Kind;
  plural: string;
  /** A zod object. The API server applies its defaults and checks, so the controller gets only what has passed. */
  spec: StandardSchema<Spec>;
  /** A zod object with what `setStatus` may set. The conditions need no declaring. */
  status?: StandardSchema<Status>;
  /** The default is `Namespaced`. */
  scope?: "Namespaced" | "Cluster";
  description?: string;
  shortNames?: string[];
  /** `kubectl get` shows these between the name and the columns `Ready` and `Age`. */
  printerColumns?: PrinterColumn[];
  /** Rules in which `self` is the whole object. A field takes its own in `.meta({ "x-kubernetes-validations": [...] })`. */
  validations?: ValidationRule[];
}

export interface CustomResource<Spec = unknown, Status = unknown, Kind extends string = string>
  extends Resource<{ spec: Spec; status?: Partial<Status> & { conditions?: Condition[] } }, Kind> {
  /** A function, so that the kind can still be written as JSON. */
  definition(): CustomResourceOptions;
  /** Never set. It carries the type of what `setStatus` takes. */
  readonly statusType?: { [Field in keyof Status]?: Status[Field] | undefined };
}

/**
 * Declares a kind of your own. If it is a controller's `for`, or among its `owns`, `outboard connect` installs its CRD.
 *
 * @example
 * customResource({ apiVersion: "example.com/v1", kind: "Site", plural: "sites", spec: z.object({ host: z.string() }) });
 */
export function customResource<Spec, Status = Record<string, never>, const Kind extends string = string>(
  options: CustomResourceOptions<Spec, Status, Kind>,
): CustomResource<Spec, Status, Kind> {
  const { apiVersion, kind, plural } = options;
  return { apiVersion, kind, plural, definition: () => options };
}

export const isCustom = (kind: Resource): kind is CustomResource => "definition" in kind;
