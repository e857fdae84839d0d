// `outboard-k8s/controller`: all that a controller may import from Outboard. The built-in ones use nothing else.

export { type AwsEvent, MalformedMessage } from "./aws/events.ts";
// Durable state.
export { type ItemKey, put, remove, type Stored, UnknownFormat, type Write, WriteConflict } from "./aws/item.ts";
export type { IamRule } from "./aws/policy.ts";
export type { State } from "./aws/state.ts";
export { MAX_TRANSACTION, retryConflicts, type Table } from "./aws/table.ts";
// Small things that most controllers need.
export { chunks, getOrCreate, isDefined } from "./collections.ts";
export type { StandardSchema } from "./config/controller-settings.ts";
// The configuration and the fleet.
export * as fields from "./config/fields.ts";
export { clusterNamed } from "./config/lookup.ts";
export type { ClusterConfig, Config } from "./config/schema.ts";
export { KUBERNETES_YAML, parseYaml } from "./config/yaml.ts";
// EC2, and addresses.
export { clusterTagKey, clusterTagsOf, describing, hasClusterTag } from "./ec2/access.ts";
export { Ec2, type Ec2Action, Ec2Error, type Ec2Input, Ec2Throttled, ec2For, hasEc2Code } from "./ec2/client.ts";
export {
  AUTO_SCALING_LAUNCH,
  AUTO_SCALING_TERMINATION,
  autoScalingLaunches,
  autoScalingTerminations,
  HEALTH_EVENT,
  instanceIn,
  instancesAffectedBy,
  mayConcern,
  REBALANCE_RECOMMENDATION,
  rebalanceRecommendations,
  SPOT_INTERRUPTION,
  STATE_CHANGE,
  scheduledChanges,
  spotInterruptions,
  stateChangesTo,
} from "./ec2/events.ts";
export { type Instance, type InstanceRef, instancesById, instancesWith } from "./ec2/instances.ts";
export { formatProviderId, instanceIdOf, locate, parseProviderId } from "./ec2/provider-id.ts";
export { type InstanceStatus, statusesById, statusesWithEvents } from "./ec2/status.ts";
export { messageOf, UsageError, Waiting } from "./errors.ts";
export { ClusterUnavailable, type Unavailability, type Verified } from "./fleet/connection.ts";
export { Paused } from "./fleet/control.ts";
export { MARKER, type Marker, SYSTEM_NAMESPACE } from "./fleet/marker.ts";
export type { Tenure, Tenures } from "./fleet/tenure.ts";
export { digest, randomId } from "./ids.ts";
// Kubernetes.
export type { KubeClient } from "./kube/client.ts";
export * from "./kube/common-kinds.ts";
export { type Condition, type NewCondition, withCondition } from "./kube/conditions.ts";
export {
  hasCode,
  isAlreadyExists,
  isGone,
  isNotServed,
  isRefusedByBudget,
  isStale,
  KubeError,
  NoAnswer,
} from "./kube/errors.ts";
export type { KubeEvent } from "./kube/events.ts";
export { setFinalizer } from "./kube/finalizers.ts";
export { isUnmanaged, listNodes, taintOf, UNINITIALIZED_TAINT, UNMANAGED } from "./kube/nodes.ts";
export { FIELD_MANAGER, isSetByOthers } from "./kube/ownership.ts";
export { allow, type RbacRule } from "./kube/rbac.ts";
export type { ObjectOf } from "./kube/resources.ts";
export {
  CONFIG_MAPS,
  groupOf,
  type KubeObject,
  NAMESPACES,
  NODES,
  type Node,
  pathOf,
  type Raw,
  type Ref,
  type Resource,
  resource,
  SECRETS,
  SERVICE_CIDRS,
} from "./kube/resources.ts";
export { isStoredAlready, pruned, type Schema, schemaOf } from "./kube/schema.ts";
export {
  formatSelector,
  labelRequirements,
  matches,
  nodeRequirements,
  parseSelector,
  type Requirement,
} from "./kube/selector.ts";
export {
  ADDRESS_BITS,
  blockAt,
  type Cidr,
  compareCidrs,
  contains,
  endOf,
  type Family,
  formatCidr,
  overlaps,
  parseCidr,
  sizeOf,
  tryParseCidr,
} from "./net/cidr.ts";
// Commands.
export {
  type Cli,
  type CliContext,
  defineCli,
  type Explanation,
  type Finding,
  liftFinalizer,
  type Obstacle,
  type Options,
  type Report,
  type Step,
  type Subject,
  stepForEach,
} from "./sdk/cli.ts";
export type { ChildOf, ChildrenContext, Warning } from "./sdk/context.ts";
export { type Child, type Context, eachKey, type FleetContext, type ObjectContext } from "./sdk/context.ts";
export { type CustomResource, customResource } from "./sdk/custom-resource.ts";
export type { Schedule } from "./sdk/definition.ts";
// Declaring a controller.
export {
  type Account,
  type Controller,
  defineController,
  type Enabled,
  enabledIn,
  type WithDryRun,
} from "./sdk/definition.ts";
export { fixFor } from "./sdk/fixes.ts";
export { FLEET, type Key, type RoutedKey, SCHEDULE, SWEEP } from "./sdk/key.ts";
export type { Owned, Primary } from "./sdk/kinds.ts";
export { again, done, failed, type Outcome, ReconcileError, terminal } from "./sdk/outcome.ts";
export { readSecret, type SecretRef, secretRef } from "./sdk/secrets.ts";
export { type Change, type Seen, selectedBy, type Watch, watch } from "./sdk/watch.ts";
// Metrics.
export { type Alarm, type Metric, metric, type Panel } from "./telemetry/metric.ts";
export { count, observe } from "./telemetry/metrics.ts";
export { bar, say, table, warn } from "./terminal.ts";
export { plural, some } from "./text.ts";
export { backoff, batched, Cached, clock, pause, secondsSince, timestamp, within } from "./time.ts";
