// Restarts a Deployment when a Secret that it uses changes. A Deployment opts in with the label example.com/reload=true.
import { createHmac } from "node:crypto";
import {
  allow,
  DEPLOYMENTS,
  defineController,
  type ObjectOf,
  SECRETS,
  selectedBy,
  watch,
} from "outboard-k8s/controller";

const labelSelector = "example.com/reload=true";
/** On the Deployment: a digest of each Secret, as it was last seen. */
const SEEN = "example.com/seen-secrets";

function secretsOf({ spec }: ObjectOf<typeof DEPLOYMENTS>): string[] {
  const { containers = [], initContainers = [], volumes = [] } = spec?.template.spec ?? {};
  const names = [
    ...[...containers, ...initContainers].flatMap(({ env = [], envFrom = [] }) => [
      ...env.map(({ valueFrom }) => valueFrom?.secretKeyRef?.name),
      ...envFrom.map(({ secretRef }) => secretRef?.name),
    ]),
    ...volumes.flatMap(({ secret, projected }) => [
      secret?.secretName,
      ...(projected?.sources ?? []).map((source) => source.secret?.name),
    ]),
  ];
  return [...new Set(names.filter((name) => name !== undefined))].sort();
}

const users = watch({ resource: DEPLOYMENTS, labelSelector, view: secretsOf, keys: () => [] });

const secrets = watch({
  resource: SECRETS,
  metadataOnly: true,
  only: selectedBy(users, () => []),
  view: ({ metadata }) => metadata.resourceVersion,
  keys: ({ namespace, name: secret }, seen) =>
    [...seen(users, namespace)].flatMap(([name, used]) =>
      used.includes(secret) ? [{ kind: "Deployment", namespace, name }] : [],
    ),
});

export default defineController({
  name: "reloader",
  for: { ...DEPLOYMENTS, labelSelector, view: secretsOf },
  watches: [users, secrets],
  rbac: [allow(DEPLOYMENTS, ["patch"]), allow(SECRETS, ["get"])],

  async reconcile(deployment, { kube }) {
    const { namespace, uid, resourceVersion, annotations } = deployment.metadata;
    const before = new URLSearchParams(annotations?.[SEEN]);
    const now = new URLSearchParams();
    for (const name of secretsOf(deployment)) {
      const secret = await kube.get(SECRETS, { namespace, name });
      // The key keeps those who can read only the Deployment from guessing the value. New pods cannot start while a
      // Secret is missing, so that counts as no change.
      const hmac = secret && createHmac("sha256", secret.metadata.uid).update(JSON.stringify(secret.data ?? {}));
      const digest = hmac?.digest("hex").slice(0, 16) ?? before.get(name);
      if (digest) now.set(name, digest);
    }
    if (String(now) === String(before)) return;

    // A Secret that is seen for the first time restarts nothing.
    const hasChanged = [...now].some(([name, digest]) => before.has(name) && before.get(name) !== digest);
    await kube.patch(DEPLOYMENTS, deployment.metadata, {
      metadata: { uid, resourceVersion, annotations: { [SEEN]: String(now) } },
      ...(hasChanged && { spec: { template: { metadata: { annotations: { [SEEN]: String(now) } } } } }),
    });
  },
});
