import { dryRun, flag, list, section, text } from "../fields.ts";

const targetKind = section({
  apiVersion: text("an API version such as argoproj.io/v1alpha1", /^([a-z0-9][a-z0-9.-]*\/)?v\d[a-z0-9]*$/),
  kind: text("a kind such as Rollout", /^[A-Za-z][A-Za-z0-9-]*$/),
  plural: text("the kind's plural in lower case, such as rollouts", /^[a-z][a-z0-9-]*$/),
});

export const balancer = section({
  /** Kinds to watch besides Deployments, StatefulSets, ReplicaSets and Balancers. */
  targetKinds: list(targetKind).default([]),
  /** Whether the role also covers the `/scale` of kinds that are not watched. */
  scaleAnyKind: flag().default(true),
  dryRun: dryRun(),
});
