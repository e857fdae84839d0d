import { fields, type WithDryRun } from "../../shared/sdk.ts";

const { flag, list, section, text, withDefault } = fields;

const targetKind = section({
  apiVersion: text("an API version such as argoproj.io/v1alpha1", /^([a-z0-9][a-z0-9.-]*\/)?v\d[a-z0-9]*$/),
  kind: text("a kind such as Rollout", /^[A-Za-z][A-Za-z0-9-]*$/),
  plural: text("the kind's plural in lower case, such as rollouts", /^[a-z][a-z0-9-]*$/),
});

export const settings = section({
  /** Kinds to watch besides Deployments, StatefulSets, ReplicaSets and Balancers. */
  targetKinds: withDefault(list(targetKind), []),
  /** Whether the role also covers the `/scale` of kinds that are not watched. */
  scaleAnyKind: withDefault(flag(), true),
});

export type Settings = WithDryRun<fields.Output<typeof settings>>;
