// The kinds that most controllers work with, typed as in client-node.
import type * as k8s from "@kubernetes/client-node";
import { resource } from "./resources.ts";

export { CONFIG_MAPS, EVENTS, NAMESPACES, NODES, SECRETS } from "./resources.ts";

export const PODS = resource<k8s.V1Pod, "Pod">("v1", "Pod", "pods");
export const SERVICES = resource<k8s.V1Service, "Service">("v1", "Service", "services");
export const SERVICE_ACCOUNTS = resource<k8s.V1ServiceAccount, "ServiceAccount">(
  "v1",
  "ServiceAccount",
  "serviceaccounts",
);
export const PERSISTENT_VOLUME_CLAIMS = resource<k8s.V1PersistentVolumeClaim, "PersistentVolumeClaim">(
  "v1",
  "PersistentVolumeClaim",
  "persistentvolumeclaims",
);
export const PERSISTENT_VOLUMES = resource<k8s.V1PersistentVolume, "PersistentVolume">(
  "v1",
  "PersistentVolume",
  "persistentvolumes",
);
export const RESOURCE_QUOTAS = resource<k8s.V1ResourceQuota, "ResourceQuota">("v1", "ResourceQuota", "resourcequotas");
export const LIMIT_RANGES = resource<k8s.V1LimitRange, "LimitRange">("v1", "LimitRange", "limitranges");
export const DEPLOYMENTS = resource<k8s.V1Deployment, "Deployment">("apps/v1", "Deployment", "deployments");
export const STATEFUL_SETS = resource<k8s.V1StatefulSet, "StatefulSet">("apps/v1", "StatefulSet", "statefulsets");
export const DAEMON_SETS = resource<k8s.V1DaemonSet, "DaemonSet">("apps/v1", "DaemonSet", "daemonsets");
export const JOBS = resource<k8s.V1Job, "Job">("batch/v1", "Job", "jobs");
export const CRON_JOBS = resource<k8s.V1CronJob, "CronJob">("batch/v1", "CronJob", "cronjobs");
export const INGRESSES = resource<k8s.V1Ingress, "Ingress">("networking.k8s.io/v1", "Ingress", "ingresses");
export const NETWORK_POLICIES = resource<k8s.V1NetworkPolicy, "NetworkPolicy">(
  "networking.k8s.io/v1",
  "NetworkPolicy",
  "networkpolicies",
);
export const POD_DISRUPTION_BUDGETS = resource<k8s.V1PodDisruptionBudget, "PodDisruptionBudget">(
  "policy/v1",
  "PodDisruptionBudget",
  "poddisruptionbudgets",
);
export const HORIZONTAL_POD_AUTOSCALERS = resource<k8s.V2HorizontalPodAutoscaler, "HorizontalPodAutoscaler">(
  "autoscaling/v2",
  "HorizontalPodAutoscaler",
  "horizontalpodautoscalers",
);
export const ROLES = resource<k8s.V1Role, "Role">("rbac.authorization.k8s.io/v1", "Role", "roles");
export const ROLE_BINDINGS = resource<k8s.V1RoleBinding, "RoleBinding">(
  "rbac.authorization.k8s.io/v1",
  "RoleBinding",
  "rolebindings",
);
export const CLUSTER_ROLES = resource<k8s.V1ClusterRole, "ClusterRole">(
  "rbac.authorization.k8s.io/v1",
  "ClusterRole",
  "clusterroles",
);
export const CLUSTER_ROLE_BINDINGS = resource<k8s.V1ClusterRoleBinding, "ClusterRoleBinding">(
  "rbac.authorization.k8s.io/v1",
  "ClusterRoleBinding",
  "clusterrolebindings",
);
