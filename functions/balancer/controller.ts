import { allow, type Controller } from "../../shared/runtime/controller.ts";
import { BALANCERS } from "./api.ts";
import { balancerMetrics } from "./metrics.ts";
import { watchedKinds, watchesOf } from "./watches.ts";

const SCALE = ["get", "update"];

export const balancer: Controller = {
  name: "balancer",
  title: "Balancer",
  settings: (cluster) => cluster.balancer,
  watches: watchesOf,
  rbac: (cluster) => [
    allow(BALANCERS, ["get"]),
    allow(BALANCERS, ["update"], "status"),
    // The wildcard is the HorizontalPodAutoscaler's own rule. It reaches replica counts and nothing else.
    ...(cluster.balancer?.scaleAnyKind
      ? [{ apiGroups: ["*"], resources: ["*/scale"], verbs: SCALE }]
      : watchedKinds(cluster).map((kind) => allow(kind, SCALE, "scale"))),
  ],
  crds: () => ["balancer.yaml"],
  dashboard: [
    { title: "Targets scaled", series: [[balancerMetrics.scaled, "Sum"]] },
    {
      title: "Fallback",
      series: [
        [balancerMetrics.fallbacks, "Sum"],
        [balancerMetrics.standingIn, "Maximum"],
      ],
    },
    { title: "Replicas without a target", series: [[balancerMetrics.unplaced, "Maximum"]] },
    { title: "Failing Balancers", series: [[balancerMetrics.failing, "Maximum"]] },
  ],
  alarms: [
    {
      name: "BalancerFailing",
      description: "A Balancer cannot balance, so its targets stay at their last size.",
      metric: balancerMetrics.failing,
      threshold: 0,
      periods: 2,
    },
    {
      name: "BalancerOverflow",
      description: "A Balancer has replicas that none of its targets can take.",
      metric: balancerMetrics.unplaced,
      threshold: 0,
      periods: 2,
    },
  ],
};
