// How a write would change an object, as people read it. All of this is pure.
import { structuredPatch } from "diff";
import { stringify } from "yaml";
import { withoutSecrets } from "../../shared/concealed.ts";
import type { KubeObject } from "../../shared/kube/resources.ts";

export type Stored = KubeObject<{ kind?: string; data?: Record<string, string>; stringData?: unknown }>;

/** The API server's bookkeeping and Outboard's own, and a copy of the object that may hold a Secret's values. */
const UNSHOWN =
  /^(managedFields|resourceVersion|generation|uid|creationTimestamp|lastTransitionTime|outboard\.dev\/(applied|quiet|seal)|kubectl\.kubernetes\.io\/last-applied-configuration)$/;

/** The lines of a unified diff. Either side is undefined if the object does not exist there. */
export function diffOf(before: Stored | undefined, after: Stored | undefined): string[] {
  const [old, current] = [textOf(before, undefined), textOf(after, before)];
  const { hunks } = structuredPatch("", "", old, current, "", "", { context: 2 });
  return hunks.flatMap(({ lines }, i) => (i > 0 ? [" ...", ...lines] : lines));
}

function textOf(object: Stored | undefined, earlier: Stored | undefined): string {
  if (!object) return "";
  const hide = ([key, value]: [string, string]) => [
    key,
    (earlier?.data?.[key] ?? value) === value ? "(hidden)" : "(hidden, and changed)",
  ];
  const { data, stringData: _, ...rest } = object;
  const shown =
    object.kind === "Secret" ? { ...rest, data: Object.fromEntries(Object.entries(data ?? {}).map(hide)) } : object;
  const { metadata, status, ...content } = shown as Stored & { status?: unknown };
  const tidy = (part: unknown) =>
    part && JSON.parse(JSON.stringify(part, (key, value) => (UNSHOWN.test(key) ? undefined : value)));
  const clean = (_: string, value: unknown) => (typeof value === "string" ? withoutSecrets(value) : value);
  const plain = JSON.parse(JSON.stringify({ ...content, metadata: tidy(metadata), status: tidy(status) }, clean));
  return stringify(plain, { sortMapEntries: true, lineWidth: 0 });
}
