import type {
  CoreV1Event,
  V1ConfigMap,
  V1Namespace,
  V1Node,
  V1ObjectMeta,
  V1Secret,
  V1ServiceCIDR,
} from "@kubernetes/client-node";

/** Objects stay as the JSON that the server sent. Times are strings, and no reserved word has client-node's underscore. */
export type Raw<T> = T extends Date
  ? string
  : T extends readonly unknown[]
    ? { [K in keyof T]: Raw<T[K]> }
    : T extends object
      ? { [K in keyof T as K extends `_${infer Word extends "from" | "default"}` ? Word : K]: Raw<T[K]> }
      : T;

export type Metadata = Raw<V1ObjectMeta> & { name: string; uid: string; resourceVersion: string };

/** An object as read from the server. Items of a list carry no `apiVersion` or `kind`. */
export type KubeObject<T = unknown> = Omit<Raw<T>, "metadata"> & { metadata: Metadata };

export interface Resource<T = unknown, Kind extends string = string> {
  readonly apiVersion: string;
  readonly kind: Kind;
  readonly plural: string;
  /** A list of more objects than this is refused, instead of running out of time or memory. */
  readonly limit?: number;
  /** Never set. It carries the type of the objects. */
  readonly type?: KubeObject<T>;
}

/** An object of that kind, as in `ObjectOf<typeof DEPLOYMENTS>`. */
export type ObjectOf<Kind extends Resource> = NonNullable<Kind["type"]>;

export interface Ref {
  name: string;
  namespace?: string | undefined;
}

export function resource<T = unknown, Kind extends string = string>(
  apiVersion: string,
  kind: NoInfer<Kind>,
  plural: string,
): Resource<T, NoInfer<Kind>> {
  return { apiVersion, kind, plural };
}

export type Node = KubeObject<V1Node>;

export const NODES = { ...resource<V1Node, "Node">("v1", "Node", "nodes"), limit: 10_000 };
export const NAMESPACES = resource<V1Namespace, "Namespace">("v1", "Namespace", "namespaces");
export const CONFIG_MAPS = resource<V1ConfigMap, "ConfigMap">("v1", "ConfigMap", "configmaps");
export const SECRETS = resource<V1Secret, "Secret">("v1", "Secret", "secrets");
export const EVENTS = resource<CoreV1Event, "Event">("v1", "Event", "events");
export const SERVICE_CIDRS = resource<V1ServiceCIDR, "ServiceCIDR">(
  "networking.k8s.io/v1",
  "ServiceCIDR",
  "servicecidrs",
);

export function groupOf({ apiVersion }: Pick<Resource, "apiVersion">): string {
  return apiVersion.includes("/") ? apiVersion.slice(0, apiVersion.indexOf("/")) : "";
}

export function pathOf({ apiVersion, plural }: Resource, ref: Partial<Ref> = {}, subresource?: string): string {
  const segments = [
    apiVersion.includes("/") ? "apis" : "api",
    ...apiVersion.split("/"),
    ...(ref.namespace ? ["namespaces", ref.namespace] : []),
    plural,
    ...(ref.name === undefined ? [] : [ref.name]),
    ...(subresource ? [subresource] : []),
  ];
  return segments.map((segment) => `/${pathSegment(segment)}`).join("");
}

/** Names come from users, and must never address anything but the object they name. */
function pathSegment(text: string): string {
  if (/^\.{0,2}$|[/%]/.test(text)) throw new Error(`${JSON.stringify(text)} is not a valid Kubernetes name`);
  return encodeURIComponent(text);
}
