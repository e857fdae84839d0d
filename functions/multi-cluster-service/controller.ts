// Karmada's MultiClusterService. The hub holds it and its Service; the providers and consumers get a copy of that
// Service, and each consumer gets the other providers' EndpointSlices. `core/api.ts` says how the work is run.
import {
  allow,
  type ClusterConfig,
  type Config,
  defineController,
  metric,
  NAMESPACES,
  NODES,
} from "../../shared/sdk.ts";
import { type Api, declarationOf, membersOf, originOf, PODS, SERVICES, SLICES } from "../service-sharing/public.ts";
import { migrateKey, migration } from "./migration.ts";
import { isLive, type Plan, rolesIn } from "./plan.ts";
import { reconcile } from "./reconcile.ts";
import {
  isClaimed,
  JOBS,
  MULTI_CLUSTER_SERVICES,
  type MultiClusterService,
  PARTITION,
  SLICE_MARKS,
  settings,
  settingsOf,
} from "./resources.ts";
import { watchesFor } from "./watches.ts";

const NAME = "multiClusterService";

const isHub = (cluster: string, config: Config) => settingsOf(config).hub === cluster;
const isMember = ({ name }: ClusterConfig, config: Config) => membersOf(config, NAME).includes(name);

const api: Api<Plan> = {
  name: NAME,
  root: MULTI_CLUSTER_SERVICES,
  partition: PARTITION,
  settingsOf,
  slices: SLICE_MARKS,
  reconcile,
  kindsIn: (cluster, config) => (isHub(cluster, config) ? [MULTI_CLUSTER_SERVICES, SERVICES] : [SERVICES]),
  sourcesOf: (plan = {}, config) => [
    settingsOf(config).hub,
    ...rolesIn(plan, membersOf(config, NAME), false).providers,
  ],
  markedFor: (_, { metadata }, cluster, config) =>
    (isHub(cluster, config) ? isClaimed(metadata) : originOf(metadata, cluster)) ? metadata.name : undefined,
  isFailing: (mcs: MultiClusterService) =>
    isLive(mcs) && (mcs.status?.conditions ?? []).some(({ status }) => status === "False"),
  migration,
  jobs: JOBS,
  metrics: {
    writes: metric("MultiClusterWrites", "Count", ["Job"]),
    failures: metric("MultiClusterFailures", "Count", ["Job"]),
    objects: metric("MultiClusterServices"),
    failing: metric("MultiClusterServicesFailing"),
    cleanupsPending: metric("MultiClusterCleanupsPending"),
    membersReady: metric("MembersReady"),
    memberNotReady: metric("MemberNotReady", "Count", ["Cluster"]),
    membersExpired: metric("MembersExpired"),
  },
};

export default defineController({
  ...declarationOf(api),
  title: "MultiClusterService",
  settings,
  migrateKey,
  cli: "cli.ts",
  watches({ cluster, config }) {
    const { multiClusterServices, services, slices } = watchesFor(api, settingsOf(config).hub);
    const [hub, member] = [isHub(cluster.name, config), isMember(cluster, config)];
    return [...(hub ? [multiClusterServices] : []), ...(hub || member ? [services] : []), ...(member ? [slices] : [])];
  },
  rbac({ cluster, config }) {
    const writes = isMember(cluster, config) ? ["create", "update"] : [];
    const slices = allow(SLICES, ["get", "list", "delete", ...writes]);
    const addresses = isMember(cluster, config) ? [PODS, NODES].map((kind) => allow(kind, ["list"])) : [];
    if (isHub(cluster.name, config)) {
      return [
        allow(MULTI_CLUSTER_SERVICES, ["get", "list", "patch"]),
        allow(MULTI_CLUSTER_SERVICES, ["patch"], "status"),
        allow(SERVICES, ["get", "list", "patch"]),
        slices,
        ...addresses,
      ];
    }
    const namespaces = isMember(cluster, config) ? [allow(NAMESPACES, ["create"])] : [];
    return [allow(SERVICES, ["get", "list", "patch", "delete", ...writes]), slices, ...namespaces, ...addresses];
  },
  crds: ({ cluster, config }) => (isHub(cluster.name, config) ? ["multiclusterservice.crd.yaml"] : []),
  alarms: [
    {
      name: "MultiClusterServicesFailing",
      description: "A MultiClusterService has a false condition, so some cluster lacks its Service or its endpoints.",
      metric: api.metrics.failing,
      threshold: 0,
      periods: 2,
    },
    {
      name: "MemberEndpointsExpired",
      description: "A member has been unreachable for longer than endpointExpiry, and its endpoints are withdrawn.",
      metric: api.metrics.membersExpired,
      threshold: 0,
    },
  ],
});
