// Copies the Secrets that have the label example.com/replicate=true from one cluster to the same namespace of others.
import { defineController, ReconcileError, SECRETS, terminal } from "outboard-k8s/controller";
import * as z from "zod";

const names = z.array(z.string()).min(1);

export default defineController({
  name: "replicator",
  scope: "fleet",
  // Without these, whoever may label a Secret in any cluster could write into all the others.
  settings: z.object({ source: z.string(), namespaces: names, targets: names }),
  // Taking the label off a Secret deletes its copies.
  for: { ...SECRETS, labelSelector: "example.com/replicate=true", unmatched: "finalize" },
  owns: [SECRETS],

  children({ metadata, type, data }, { cluster, settings }) {
    const { source, namespaces, targets } = settings;
    const isAllowed = cluster.name === source && namespaces.includes(metadata.namespace ?? "");
    // An empty list would delete the copies, and a mistyped setting must not do that.
    if (!isAllowed || type === "kubernetes.io/service-account-token") {
      const message = `only Secrets in ${namespaces.join(", ")} of the cluster ${source} are copied, and no token`;
      return terminal(new ReconcileError(message, { reason: "NotCopied", fix: "take the label off" }));
    }
    return targets
      .filter((target) => target !== source)
      .map((target) => ({
        apiVersion: "v1",
        kind: "Secret",
        cluster: target,
        metadata: { name: metadata.name },
        type,
        data,
      }));
  },
});
