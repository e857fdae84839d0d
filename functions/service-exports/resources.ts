// The two kinds, the marks by which our objects are known, and this controller's settings.
import { type Condition, type Config, digest, fields, type KubeObject, resource } from "../../shared/sdk.ts";
import {
  commonSettings,
  isSealed,
  MANAGED_BY,
  ORIGIN,
  originMark,
  SERVICE_NAME,
  type Service,
  type Settings,
  type SliceMarks,
  SOURCE_CLUSTER,
  type Strings,
} from "../service-sharing/public.ts";

export const settings = fields.section(commonSettings);
export const settingsOf = (config: Config) => config.serviceExports as Settings;

export const NAME = "serviceExports";
export const PARTITION = "service-exports";
export const EVENT_SOURCE = "outboard.dev/serviceExports";

export interface Port {
  name?: string | undefined;
  protocol?: string | undefined;
  appProtocol?: string | undefined;
  port: number;
}

export type ServiceSpec = NonNullable<Service["spec"]>;
export type Policies = Pick<
  ServiceSpec,
  "sessionAffinity" | "sessionAffinityConfig" | "internalTrafficPolicy" | "trafficDistribution"
>;

export interface ImportSpec extends Policies {
  type: "ClusterSetIP" | "Headless";
  ports: Port[];
  ips?: string[] | undefined;
  ipFamilies?: string[] | undefined;
}

interface ExportFields {
  spec?: { exportedLabels?: Strings; exportedAnnotations?: Strings };
  status?: { conditions?: Condition[] };
}

interface ImportFields {
  spec?: ImportSpec;
  status?: { clusters?: { cluster: string }[]; conditions?: Condition[] };
}

export type ServiceExport = KubeObject<ExportFields>;
export type ServiceImport = KubeObject<ImportFields>;

/** Every installer's CRDs serve this version, since CoreDNS reads it. The older ones serve no other. */
const API_VERSION = "multicluster.x-k8s.io/v1alpha1";
export const SERVICE_EXPORTS = resource<ExportFields>(API_VERSION, "ServiceExport", "serviceexports");
export const SERVICE_IMPORTS = resource<ImportFields>(API_VERSION, "ServiceImport", "serviceimports");

/** On imported slices and on a derived Service: the import's name. */
export const IMPORT_NAME = "multicluster.kubernetes.io/service-name";
const MANAGER = "service-exports.outboard.dev";

/** The annotations that list the keys which an import was given. */
export const KEY_LISTS = { labels: "outboard.dev/exported-labels", annotations: "outboard.dev/exported-annotations" };

const SUFFIX = "-clusterset";
const MAX_NAME = 63;

/** The Service that carries an import's traffic. Clients can use its name where CoreDNS knows nothing of imports. */
export function derivedName(name: string): string {
  if (name.length + SUFFIX.length <= MAX_NAME) return name + SUFFIX;
  return `${name.slice(0, MAX_NAME - SUFFIX.length - 9)}-${digest(name, 8)}${SUFFIX}`;
}

/** The import that would have a derived Service of this name, unless its own name was cut. */
export function nameBehind(service: string): string | undefined {
  return service.endsWith(SUFFIX) ? service.slice(0, -SUFFIX.length) : undefined;
}

/** Whether we made this import or Service. */
export function isImported({ metadata }: KubeObject, cluster: string): boolean {
  return metadata.annotations?.[ORIGIN] === originMark("imported", cluster, metadata);
}

/** If we derived this Service from an import, the name of that. */
export function derivedFrom(service: KubeObject, cluster: string): string | undefined {
  const name = service.metadata.labels?.[IMPORT_NAME];
  return name && derivedName(name) === service.metadata.name && isImported(service, cluster) ? name : undefined;
}

export const SLICE_MARKS: SliceMarks = {
  prefix: "imported-",
  of: (service, provider) => ({
    labels: {
      [SERVICE_NAME]: derivedName(service),
      [MANAGED_BY]: MANAGER,
      [IMPORT_NAME]: service,
      [SOURCE_CLUSTER]: provider,
    },
  }),
  isCopy: (metadata) =>
    metadata.labels?.[MANAGED_BY] === MANAGER ||
    (isSealed(metadata) && metadata.labels?.[SOURCE_CLUSTER] !== undefined),
  serviceOf: ({ labels }) => labels?.[IMPORT_NAME],
  providerOf: ({ labels }) => labels?.[SOURCE_CLUSTER],
};
