import { fields, type WithDryRun } from "../../shared/sdk.ts";

const { about, flag, list, section, text, withDefault } = fields;

const targetKind = section({
  apiVersion: text("an API version such as argoproj.io/v1alpha1", /^([a-z0-9][a-z0-9.-]*\/)?v\d[a-z0-9]*$/),
  kind: text("a kind such as Rollout", /^[A-Za-z][A-Za-z0-9-]*$/),
  plural: text("the kind's plural in lower case, such as rollouts", /^[a-z][a-z0-9-]*$/),
});

export const settings = section({
  targetKinds: about(
    withDefault(list(targetKind), []),
    "Kinds to watch besides Deployments, StatefulSets, ReplicaSets and Balancers, each with `apiVersion`, `kind` and `plural`. The cluster must serve them",
  ),
  scaleAnyKind: about(
    withDefault(flag(), true),
    "The role may get and update `*/scale`, as the HorizontalPodAutoscaler's may. With `false` it covers only the watched kinds",
  ),
});

export type Settings = WithDryRun<fields.Output<typeof settings>>;
