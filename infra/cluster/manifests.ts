// What a cluster needs installed: CRDs, and a ServiceAccount with its RBAC for each identity.

import type { ClusterConfig, Config } from "../../shared/config/schema.ts";
import { DEFAULT_TOKEN_SECONDS } from "../../shared/config/schema.ts";
import type { Profile } from "../../shared/fleet/description.ts";
import { renewalRule, serviceAccountOf } from "../../shared/fleet/token.ts";
import type { RbacRule } from "../../shared/kube/rbac.ts";
import type { Ref, Resource } from "../../shared/kube/resources.ts";
import { kebab } from "../../shared/names.ts";
import { type Crd, crdsOf, skippedBy } from "./crds.ts";
import { profileOf, runningIn } from "./profile.ts";
import { tokenPolicy } from "./token-policy.ts";

export const NAME = "outboard";
const RBAC_GROUP = "rbac.authorization.k8s.io";
/** On everything that grants or routes to Outboard, so that it can be pruned and removed. */
export const ACCESS_LABELS = { "outboard.dev/access": "true" };
/** On what belongs to one identity, which is a controller or the watcher. */
export const IDENTITY_LABEL = "outboard.dev/identity";

/** The group that an EKS access entry puts the identity's function in. */
export const eksGroupOf = (identity: string) => `${NAME}:${kebab(identity)}`;

export interface Manifest {
  apiVersion: string;
  kind: string;
  metadata: Ref & { labels?: Record<string, string>; annotations?: Record<string, string> };
  [field: string]: unknown;
}

/** For the kinds that we install. */
export function resourceOf({ apiVersion, kind }: Pick<Manifest, "apiVersion" | "kind">): Resource {
  return { apiVersion, kind, plural: `${kind.toLowerCase().replace(/y$/, "ie")}s` };
}

export const rbacKind = (kind: string) => ({ apiVersion: `${RBAC_GROUP}/v1`, kind });
export const CRDS = resourceOf({ apiVersion: "apiextensions.k8s.io/v1", kind: "CustomResourceDefinition" });

/** What one cluster needs, by the operator's file or by the deployment's own account of itself. */
export interface Installation {
  cluster: ClusterConfig;
  profile: Profile;
  crds: Crd[];
  /** How long its tokens last. An EKS cluster has none. */
  tokenSeconds: number | undefined;
  /** What the files of those CRDs hold besides, if the operator's file is at hand. */
  skipped?: string[];
}

export const tokenSecondsIn = ({ eks }: ClusterConfig, { tokenLifetime = DEFAULT_TOKEN_SECONDS }: Config) =>
  eks ? undefined : tokenLifetime;

export function installationOf(cluster: ClusterConfig, config: Config): Installation {
  const skipped = runningIn(cluster, config).flatMap(skippedBy);
  return {
    cluster,
    profile: profileOf(cluster, config),
    crds: crdsFor(cluster, config),
    skipped,
    tokenSeconds: tokenSecondsIn(cluster, config),
  };
}

export function crdsFor(cluster: ClusterConfig, config: Config): Crd[] {
  return runningIn(cluster, config).flatMap(crdsOf);
}

export function rbacFor({ cluster, profile, tokenSeconds }: Installation): Manifest[] {
  return [
    ...(tokenSeconds ? tokenPolicy({ name: NAME, labels: ACCESS_LABELS }, tokenSeconds) : []),
    ...Object.entries(profile.rules).flatMap(([identity, rules]) =>
      rbacOf(identity, tokenSeconds ? [...rules, renewalRule(identity)] : rules, cluster),
    ),
    flowSchemaFor(Object.keys(profile.rules), cluster),
  ];
}

export const FLOW_SCHEMA = { apiVersion: "flowcontrol.apiserver.k8s.io/v1", kind: "FlowSchema" };

/** ServiceAccounts in kube-system would otherwise queue with kube-controller-manager, and a burst of ours would delay it. */
function flowSchemaFor(identities: string[], { eks }: ClusterConfig): Manifest {
  const subjects = identities.flatMap((identity) => [
    { kind: "ServiceAccount", serviceAccount: serviceAccountOf(identity) },
    ...(eks ? [{ kind: "Group", group: { name: eksGroupOf(identity) } }] : []),
  ]);
  const resourceRules = [{ verbs: ["*"], apiGroups: ["*"], resources: ["*"], clusterScope: true, namespaces: ["*"] }];
  return {
    ...FLOW_SCHEMA,
    metadata: { name: NAME, labels: ACCESS_LABELS },
    spec: {
      priorityLevelConfiguration: { name: "workload-low" },
      // The schema for kube-system's ServiceAccounts has 900, and the lowest number wins.
      matchingPrecedence: 850,
      distinguisherMethod: { type: "ByUser" },
      rules: [{ subjects, resourceRules, nonResourceRules: [{ verbs: ["*"], nonResourceURLs: ["*"] }] }],
    },
  };
}

function rbacOf(identity: string, all: RbacRule[], { eks }: ClusterConfig): Manifest[] {
  const account = serviceAccountOf(identity);
  const { name } = account;
  const labels = { ...ACCESS_LABELS, [IDENTITY_LABEL]: identity };
  const group = { kind: "Group", apiGroup: RBAC_GROUP, name: eksGroupOf(identity) };
  const subjects = [{ kind: "ServiceAccount", ...account }, ...(eks ? [group] : [])];
  const roles = [...Map.groupBy(all, ({ namespace }) => namespace)].flatMap(([namespace, rules]): Manifest[] => {
    const kind = namespace ? "Role" : "ClusterRole";
    const metadata = { name, ...(namespace && { namespace }), labels };
    return [
      { ...rbacKind(kind), metadata, rules: rules.map(({ namespace: _, ...rule }) => rule) },
      { ...rbacKind(`${kind}Binding`), metadata, roleRef: { apiGroup: RBAC_GROUP, kind, name }, subjects },
    ];
  });
  return [
    { apiVersion: "v1", kind: "ServiceAccount", metadata: { ...account, labels }, automountServiceAccountToken: false },
    ...roles,
  ];
}

export function describeSkipped({ cluster, skipped = [] }: Installation): string[] {
  return skipped.length > 0
    ? [`${cluster.name}: only CRDs are installed, so these are skipped: ${skipped.join(", ")}`]
    : [];
}
