import { allow, defineController } from "../../shared/sdk.ts";
import { BALANCERS } from "./api.ts";
import { balancerMetrics } from "./metrics.ts";
import { reconcile } from "./reconcile.ts";
import { settings } from "./settings.ts";
import { sweep } from "./sweep.ts";
import { watchedKinds, watchesOf } from "./watches.ts";

const SCALE = ["get", "update"];

export default defineController({
  name: "balancer",
  title: "Balancer",
  settings,
  crds: ["balancer.crd.yaml"],
  for: BALANCERS,
  watches: ({ settings }) => watchesOf(settings),
  reconcile,
  sweep,
  // The wildcard is the HorizontalPodAutoscaler's own rule. It reaches replica counts and nothing else.
  rbac: ({ settings }) =>
    settings.scaleAnyKind
      ? [{ apiGroups: ["*"], resources: ["*/scale"], verbs: SCALE }]
      : watchedKinds(settings).map((kind) => allow(kind, SCALE, "scale")),
  panels: [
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
});
