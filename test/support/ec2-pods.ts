// Pods, budgets and just enough of a kubelet to drain Nodes of them.
import type { Cluster } from "../../infra/testing/cluster.ts";
import { follow } from "../../infra/testing/follow.ts";
import { until } from "../../infra/testing/wait.ts";
import { NAMESPACES, resource } from "../../shared/kube/resources.ts";

export const PODS = resource("v1", "Pod", "pods");
const BUDGETS = resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
export const EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers";
/** A pod with this annotation never stops. */
export const STUBBORN = { "example.com/stubborn": "true" };

/** Confirms that terminating pods have stopped. Resolves to the function that ends it. */
export function runKubelet(cluster: Cluster) {
  return follow(cluster, PODS, (type, { metadata }) => {
    if (type === "DELETED" || !metadata.deletionTimestamp || metadata.annotations?.["example.com/stubborn"]) return;
    const path = `/api/v1/namespaces/${metadata.namespace}/pods/${metadata.name}`;
    const body = { gracePeriodSeconds: 0, preconditions: { uid: metadata.uid } };
    const confirm = () =>
      cluster.kube.request({ method: "DELETE", path, body }).then(Boolean, ({ code }) => code === 404 || code === 409);
    until("a pod's end is confirmed", confirm, { everyMs: 200 }).catch(() => {});
  });
}

export async function podsIn(cluster: Cluster, namespace: string) {
  const { kube } = cluster;
  await kube.create(NAMESPACES, { metadata: { name: namespace } });
  return {
    /** Running and Ready, unless `phase` says otherwise. */
    async add(name: string, nodeName: string, { phase = "Running", spec = {}, ...metadata } = {}) {
      const containers = [{ name: "main", image: "example.invalid/none" }];
      const pod = await kube.create(PODS, {
        metadata: { name, namespace, ...metadata },
        spec: { nodeName, containers, ...spec },
      });
      const status = { phase, conditions: [{ type: "Ready", status: phase === "Running" ? "True" : "False" }] };
      await kube.patch(PODS, pod.metadata, { status }, { subresource: "status" });
      return pod;
    },
    get: (name: string) => kube.get(PODS, { name, namespace }),
    names: async () => (await kube.list(PODS, { namespace })).map(({ metadata }) => metadata.name),
    /** Resolves once the disruption controller has counted that many healthy pods for it. */
    async budget(name: string, matchLabels: object, minAvailable: number, healthy = minAvailable) {
      await kube.create(BUDGETS, { metadata: { name, namespace }, spec: { selector: { matchLabels }, minAvailable } });
      // A simulated API server counts at each eviction.
      if ("server" in cluster) return;
      const isCounted = ({ status }) => status.observedGeneration === 1 && status.currentHealthy === healthy;
      await until("the budget has a status", async () => isCounted(await kube.get(BUDGETS, { name, namespace })));
    },
    dropBudget: (name: string) => kube.delete(BUDGETS, { name, namespace }),
  };
}
