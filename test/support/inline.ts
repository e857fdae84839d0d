// Simulates a controller that the test declares. It is for Widgets unless it says otherwise.
import { simulate } from "../../infra/testing/simulation/index.ts";
import { problemsOf } from "../../shared/engine/problems.ts";
import { WIDGETS } from "./widgets.ts";

export const ref = (name: string, namespace = "default") => ({ namespace, name });
export const configMap = (name: string, data = {}, metadata = {}) => ({
  apiVersion: "v1",
  kind: "ConfigMap",
  metadata: { name, ...metadata },
  data,
});

export const configOf = (clusters: Record<string, object>, rest = {}) => ({
  clusters: Object.entries(clusters).map(([name, inline]) => ({ name, inline })),
  ...rest,
});

/** `npm run sabotage` sets these while it runs a test. */
export const sabotage = { cuts: [] };

/** `declare` gets the SDK of the function that it runs in. `clusters` has the controller's settings in each. */
export async function inline(declare, { clusters = { east: {} }, config = {}, ...options } = {}) {
  const sim = await simulate({
    config: configOf(clusters, config),
    controllers: [new URL("../fixtures/controllers/inline.ts", import.meta.url)],
    shared: { declare },
    cuts: sabotage.cuts,
    ...options,
  });
  const kubeOf = (cluster = "east") => sim.clusters[cluster].kube;
  return {
    sim,
    ...sim.clusters,
    add: (name, spec = {}, { cluster = "east", ...metadata } = {}) =>
      kubeOf(cluster).create(WIDGETS, { metadata: { ...ref(name), ...metadata }, spec }),
    edit: (name, spec, cluster = "east") => kubeOf(cluster).patch(WIDGETS, ref(name), { spec }),
    ready: async (name, cluster = "east") =>
      (await kubeOf(cluster).get(WIDGETS, ref(name)))?.status?.conditions?.find(({ type }) => type === "Ready"),
    /** What `outboard doctor` would report. */
    stuck: async (cluster = "east") =>
      (await sim.table.query(problemsOf("inline", cluster))).flatMap(({ name, warnings }) =>
        warnings.map(({ reason, message }) => `${name} ${reason}: ${message}`),
      ),
  };
}
