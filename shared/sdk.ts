// `outboard-k8s/controller`: what a controller imports. docs/reference/sdk.md describes it.
// biome-ignore-all assist/source/organizeImports: the exports are grouped by what they are for

// Declaring a controller.
export type { IamRule } from "./aws/policy.ts";
export { allow, type RbacRule } from "./kube/rbac.ts";
export { resource } from "./kube/resources.ts";
export { customResource, type CustomResource } from "./sdk/custom-resource.ts";
export { type Account, type Controller, defineController, type Enabled, type Schedule } from "./sdk/definition.ts";
export { FLEET, type Key, type RoutedKey, SCHEDULE } from "./sdk/key.ts";
export type { Owned, Primary } from "./sdk/kinds.ts";
export { type Change, type Seen, selectedBy, watch, type Watch } from "./sdk/watch.ts";

// Reconciling.
export { Waiting } from "./errors.ts";
export { ClusterUnavailable } from "./fleet/connection.ts";
export { Paused } from "./fleet/control.ts";
export {
  type Child,
  type ChildOf,
  type ChildrenContext,
  type Context,
  eachKey,
  type FleetContext,
  type ObjectContext,
  type Warning,
} from "./sdk/context.ts";
export { again, done, failed, type Outcome, ReconcileError, terminal } from "./sdk/outcome.ts";
export { clock, timestamp } from "./time.ts";

// Kubernetes objects, errors and selectors.
export type { KubeClient } from "./kube/client.ts";
export type { Condition, NewCondition } from "./kube/conditions.ts";
export { hasCode, KubeError } from "./kube/errors.ts";
export type { KubeEvent } from "./kube/events.ts";
export { groupOf, type KubeObject, type Node, type ObjectOf, type Ref, type Resource } from "./kube/resources.ts";
export {
  formatSelector,
  labelRequirements,
  matches,
  nodeRequirements,
  parseSelector,
  type Requirement,
} from "./kube/selector.ts";
export * from "./kube/common-kinds.ts";

// Settings.
export type { StandardSchema } from "./config/controller-settings.ts";
export type { ClusterConfig, Config } from "./config/schema.ts";
export type { WithDryRun } from "./sdk/definition.ts";
export { readSecret, secretRef, type SecretRef } from "./sdk/secrets.ts";
export * as fields from "./config/fields.ts";

// State.
export { type ItemKey, put, remove, type Stored, type Write, WriteConflict } from "./aws/item.ts";
export type { State } from "./aws/state.ts";
export { retryConflicts, type Table } from "./aws/table.ts";
export type { Tenure, Tenures } from "./fleet/tenure.ts";

// AWS's events, EC2 and addresses.
export { type AwsEvent, MalformedMessage } from "./aws/events.ts";
export { Ec2, ec2For } from "./ec2/client.ts";
export { stateChangesTo } from "./ec2/events.ts";
export { type Instance, instancesById } from "./ec2/instances.ts";
export { formatProviderId, instanceIdOf, parseProviderId } from "./ec2/provider-id.ts";
export {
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

// Metrics and commands.
export {
  type Cli,
  type CliContext,
  defineCli,
  type Explanation,
  type Finding,
  type Obstacle,
  type Report,
  type Step,
  type Subject,
} from "./sdk/cli.ts";
export { type Alarm, metric, type Metric, type Panel } from "./telemetry/metric.ts";
export { count, observe } from "./telemetry/metrics.ts";

// Small helpers.
export { chunks } from "./collections.ts";
export { messageOf } from "./errors.ts";
export { digest } from "./ids.ts";
export { batched } from "./time.ts";
