// What the API server has recorded about who wrote an object.
import type { KubeObject } from "./resources.ts";

/** The manager of our applies, and through the user agent of our other writes too. */
export const FIELD_MANAGER = "outboard";

export function isManagedByUs({ metadata }: KubeObject): boolean {
  return metadata.managedFields?.some(({ manager }) => manager === FIELD_MANAGER) ?? false;
}

/** The field managers that have set a field. One that the API server defaulted or allocated has none. */
export function managersOf({ metadata }: KubeObject, ...path: string[]): string[] {
  const descend = (fields: unknown, key: string) =>
    (fields as Record<string, unknown> | undefined)?.[key.startsWith("k:{") ? key : `f:${key}`];
  return (metadata.managedFields ?? []).flatMap(({ manager = "", fieldsV1 }) =>
    path.reduce<unknown>(descend, fieldsV1) === undefined ? [] : manager,
  );
}

/** Whether another manager has set the field at this path, such as `["spec", "unschedulable"]`. */
export function isSetByOthers(object: KubeObject, path: readonly string[]): boolean {
  return managersOf(object, ...path).some((manager) => manager !== FIELD_MANAGER);
}

export function wroteFinalizer({ metadata }: KubeObject, finalizer: string): boolean {
  type Fields = { "f:metadata"?: { "f:finalizers"?: Record<string, unknown> } };
  return (metadata.managedFields ?? []).some(
    ({ manager, fieldsV1 }) =>
      manager === FIELD_MANAGER &&
      (fieldsV1 as Fields | undefined)?.["f:metadata"]?.["f:finalizers"]?.[`v:"${finalizer}"`],
  );
}
