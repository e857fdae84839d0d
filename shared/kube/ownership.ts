// What the API server has recorded about who wrote an object.
import type { KubeObject } from "./resources.ts";

/** The manager of our applies, and through the user agent of our other writes too. */
export const FIELD_MANAGER = "outboard";

export function isManagedByUs({ metadata }: KubeObject): boolean {
  return metadata.managedFields?.some(({ manager }) => manager === FIELD_MANAGER) ?? false;
}

/** Whether another manager has set the field at this path, such as `["spec", "unschedulable"]`. */
export function isSetByOthers({ metadata }: KubeObject, path: readonly string[]): boolean {
  const descend = (fields: unknown, name: string) => (fields as Record<string, unknown> | undefined)?.[`f:${name}`];
  return (metadata.managedFields ?? []).some(
    ({ manager, fieldsV1 }) => manager !== FIELD_MANAGER && path.reduce<unknown>(descend, fieldsV1) !== undefined,
  );
}

export function wroteFinalizer({ metadata }: KubeObject, finalizer: string): boolean {
  type Fields = { "f:metadata"?: { "f:finalizers"?: Record<string, unknown> } };
  return (metadata.managedFields ?? []).some(
    ({ manager, fieldsV1 }) =>
      manager === FIELD_MANAGER &&
      (fieldsV1 as Fields | undefined)?.["f:metadata"]?.["f:finalizers"]?.[`v:"${finalizer}"`],
  );
}
