export type Strings = Record<string, string>;

export interface Marks {
  labels?: Strings | undefined;
  annotations?: Strings | undefined;
}

export const PREFER = "outboard.dev/prefer";
/** On an object that we keep in a member: its `originMark`. */
export const ORIGIN = "outboard.dev/origin";

/** Only an object that we `created` may be deleted. One that we `adopted` is left, without our marks. */
export type Origin = "created" | "adopted";

type Place = { namespace?: string | undefined; name: string };

/** The mark names its place, so that a user's clone of the object, elsewhere or under another name, is not ours. */
export function originMark(origin: Origin | "imported", cluster: string, { namespace, name }: Place): string {
  return `${origin} ${cluster}/${namespace}/${name}`;
}

export function originOf(metadata: Marks & Place, cluster: string): Origin | undefined {
  const mark = metadata.annotations?.[ORIGIN];
  return (["created", "adopted"] as const).find((origin) => mark === originMark(origin, cluster, metadata));
}

const STAYS_HOME = [
  // The same tool in a member would take the copy for its own, and prune or overwrite it.
  /(^|\.)(argoproj\.io|fluxcd\.io|helm\.sh|k14s\.io|cattle\.io|pulumi\.com|(configmanagement|configsync)\.gke\.io)\//,
  /^(applyset\.kubernetes\.io|config\.k8s\.io)\//,
  /^app\.kubernetes\.io\/(instance|managed-by)$/,
  /^kubectl\.kubernetes\.io\/last-applied-configuration$/,
  // These claim an address or a name that only one load balancer can have, or report on that one.
  /\/aws-load-balancer-(name|eip-allocations|private-ipv4-addresses|ipv6-addresses)$/,
  /\/azure-(load-balancer-ipv[46]|pip-name|dns-label-name)$/,
  /\/(loadBalancerIPs|ip-allocated-from-pool|lb-ipam-ips|neg-status)$|^lbipam\.cilium\.io\/ips$/,
  /^external-dns\.(alpha\.)?kubernetes\.io\/(internal-)?hostname$/,
];

/** Leaves out what belongs to one cluster. */
export function portable(strings: Strings = {}): Strings {
  return Object.fromEntries(Object.entries(strings).filter(([key]) => !STAYS_HOME.some((rule) => rule.test(key))));
}

export function without(strings: Strings = {}, keys: readonly string[]): Strings {
  return Object.fromEntries(Object.entries(strings).filter(([key]) => !keys.includes(key)));
}

export function hasMarks(actual: Marks, wanted: Marks): boolean {
  return (["labels", "annotations"] as const).every((field) =>
    Object.entries(wanted[field] ?? {}).every(([key, value]) => actual[field]?.[key] === value),
  );
}

/**
 * Puts `given` in place of what was given last time, and keeps what others have added. To tell those apart, the object
 * lists the given keys in the two annotations that `lists` names.
 */
export function overlay(current: Marks | undefined, given: Marks, lists: Record<keyof Marks, string>, origin: string) {
  const merged = (field: keyof Marks) => ({
    ...without(current?.[field], current?.annotations?.[lists[field]]?.split(",") ?? []),
    ...given[field],
  });
  const listOf = (field: keyof Marks) => ({
    [lists[field]]:
      Object.keys(given[field] ?? {})
        .sort()
        .join(",") || undefined,
  });
  const labels = merged("labels");
  const annotations = { ...merged("annotations"), ...listOf("labels"), ...listOf("annotations"), [ORIGIN]: origin };
  return { labels: Object.keys(labels).length > 0 ? labels : undefined, annotations: annotations as Strings };
}
