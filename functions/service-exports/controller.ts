// ServiceExport and ServiceImport, the Kubernetes standard (KEP-1645). There is no hub: the exports of one name in all
// members form one Service, and every member that has the namespace imports it. It runs on MultiClusterService's core.
import { allow, defineController, type Enabled, metric, NAMESPACES, NODES } from "../../shared/sdk.ts";
import {
  type Api,
  declarationOf,
  membersOf,
  PODS,
  refOf,
  SERVICES,
  SLICES,
  Store,
  serviceKey,
} from "../service-sharing/public.ts";
import type { Export } from "./merge.ts";
import { reconcile } from "./reconcile.ts";
import {
  derivedFrom,
  isImported,
  NAME,
  PARTITION,
  SERVICE_EXPORTS,
  SERVICE_IMPORTS,
  type ServiceExport,
  SLICE_MARKS,
  settings,
  settingsOf,
} from "./resources.ts";
import { watchesFor } from "./watches.ts";

const isMember = ({ cluster, config }: Enabled) => membersOf(config, NAME).includes(cluster.name);

const api: Api<Export[]> = {
  name: NAME,
  root: SERVICE_EXPORTS,
  partition: PARTITION,
  settingsOf,
  slices: SLICE_MARKS,
  reconcile,
  kindsIn: () => [SERVICE_EXPORTS, SERVICE_IMPORTS, SERVICES, NAMESPACES],
  sourcesOf: (exports = []) => exports.map(({ cluster }) => cluster),
  markedFor(kind, object, cluster) {
    if (kind === SERVICES) return derivedFrom(object, cluster);
    return kind === SERVICE_IMPORTS && isImported(object, cluster) ? object.metadata.name : undefined;
  },
  isFailing: ({ status }: ServiceExport) =>
    (status?.conditions ?? []).some((condition) => condition.type === "Ready" && condition.status === "False"),
  jobs: { collect: "collect", service: "import", slices: "slices" },
  metrics: {
    writes: metric("ServiceExportWrites", "Count", ["Job"]),
    failures: metric("ServiceExportFailures", "Count", ["Job"]),
    objects: metric("ServiceExports"),
    failing: metric("ServiceExportsFailing"),
    cleanupsPending: metric("ServiceExportCleanupsPending"),
    membersReady: metric("ServiceExportMembersReady"),
    memberNotReady: metric("ServiceExportMemberNotReady", "Count", ["Cluster"]),
    membersExpired: metric("ServiceExportMembersExpired"),
  },
};

const core = declarationOf(api);

export default defineController({
  ...core,
  title: "ServiceExport",
  settings,
  async reconcileFleetKey(key, fleet) {
    if (key.kind !== NAMESPACES.kind) return core.reconcileFleetKey(key, fleet);
    // A namespace has come or gone in some member, which changes who imports the Services in it.
    const records = await new Store(fleet, PARTITION).loadAll(`${key.name}/`);
    return fleet.enqueue([...records.keys()].map((id) => serviceKey(api.root, refOf(id))));
  },
  cli: "cli.ts",
  watches: (enabled) => (isMember(enabled) ? watchesFor(api, membersOf(enabled.config, NAME)) : []),
  rbac(enabled) {
    const verbs = ["get", "list", "delete", ...(isMember(enabled) ? ["create", "update"] : [])];
    return [
      ...[SERVICE_IMPORTS, SERVICES, SLICES].map((kind) => allow(kind, verbs)),
      ...[SERVICE_EXPORTS, NAMESPACES].map((kind) => allow(kind, ["get", "list"])),
      ...[SERVICE_EXPORTS, SERVICE_IMPORTS].map((kind) => allow(kind, ["patch"], "status")),
      ...(isMember(enabled) ? [PODS, NODES] : []).map((kind) => allow(kind, ["list"])),
    ];
  },
  crds: (enabled) => (isMember(enabled) ? ["serviceexport.crd.yaml", "serviceimport.crd.yaml"] : []),
  alarms: [
    {
      name: "ServiceExportsFailing",
      description: "A ServiceExport is not Ready, so it is not exported or some member lacks its import or endpoints.",
      metric: api.metrics.failing,
      threshold: 0,
      periods: 2,
    },
    {
      name: "ExportedEndpointsExpired",
      description: "A member has been unreachable for longer than endpointExpiry, and its endpoints are withdrawn.",
      metric: api.metrics.membersExpired,
      threshold: 0,
    },
  ],
});
