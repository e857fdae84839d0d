import { allow, type ClusterConfig, type Config, defineController, NAMESPACES } from "../../shared/sdk.ts";
import { membersOf, settingsOf } from "./members.ts";
import { metrics } from "./metrics.ts";
import { reconcileBatch } from "./reconciler.ts";
import { MULTI_CLUSTER_SERVICES, SERVICES, SLICES } from "./resources.ts";
import { checkMembers, settings } from "./settings.ts";
import { sweep } from "./sweep.ts";
import { sweepFleet } from "./sweep-fleet.ts";
import { watchesFor } from "./watches.ts";

const isHub = ({ name }: ClusterConfig, config: Config) => settingsOf(config).hub === name;
const isMember = ({ name }: ClusterConfig, config: Config) => membersOf(config).includes(name);

export default defineController({
  name: "multiClusterService",
  title: "MultiClusterService",
  // It runs in every cluster, because one that has left `members` still has copies to remove.
  scope: "fleet",
  settings,
  validate: checkMembers,
  reconcileBatch,
  sweep,
  sweepFleet,
  cli: "cli.ts",
  watches({ cluster, config }) {
    const { multiClusterServices, services, slices } = watchesFor(settingsOf(config).hub);
    const [hub, member] = [isHub(cluster, config), isMember(cluster, config)];
    return [...(hub ? [multiClusterServices] : []), ...(hub || member ? [services] : []), ...(member ? [slices] : [])];
  },
  rbac({ cluster, config }) {
    const writes = isMember(cluster, config) ? ["create", "update"] : [];
    const slices = allow(SLICES, ["get", "list", "delete", ...writes]);
    if (isHub(cluster, config)) {
      return [
        allow(MULTI_CLUSTER_SERVICES, ["get", "list", "patch"]),
        allow(MULTI_CLUSTER_SERVICES, ["patch"], "status"),
        allow(SERVICES, ["get", "list", "patch"]),
        slices,
      ];
    }
    const namespaces = isMember(cluster, config) ? [allow(NAMESPACES, ["create"])] : [];
    return [allow(SERVICES, ["get", "list", "patch", "delete", ...writes]), slices, ...namespaces];
  },
  crds: ({ cluster, config }) => (isHub(cluster, config) ? ["multiclusterservice.crd.yaml"] : []),
  table: { write: ["mcs#*"] },
  panels: [
    {
      title: "MultiClusterServices",
      series: [
        [metrics.services, "Maximum"],
        [metrics.failing, "Maximum"],
        [metrics.cleanupsPending, "Maximum"],
      ],
    },
    {
      title: "Member health",
      overview: true,
      series: [
        [metrics.membersReady, "Minimum"],
        [metrics.memberNotReady, "Maximum"],
        [metrics.membersExpired, "Maximum"],
      ],
    },
    { title: "Writes by job", series: [[metrics.writes, "Sum"]] },
    { title: "Failures by job", series: [[metrics.failures, "Sum"]] },
  ],
  alarms: [
    {
      name: "MultiClusterServicesFailing",
      description: "A MultiClusterService has a false condition, so some cluster lacks its Service or its endpoints.",
      metric: metrics.failing,
      threshold: 0,
      periods: 2,
    },
    {
      name: "MemberEndpointsExpired",
      description: "A member has been unreachable for longer than endpointExpiry, and its endpoints are withdrawn.",
      metric: metrics.membersExpired,
      threshold: 0,
    },
  ],
});
