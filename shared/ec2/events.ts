// AWS's own events about instances. They name no cluster, and may be forwarded from any account and region.
import { type AwsEvent, MalformedMessage } from "../aws/events.ts";
import type { ClusterConfig } from "../config/schema.ts";
import { accountOf } from "../names.ts";
import { isInstanceId } from "./provider-id.ts";

export const STATE_CHANGE = "EC2 Instance State-change Notification";
export const SPOT_INTERRUPTION = "EC2 Spot Instance Interruption Warning";
export const AUTO_SCALING_TERMINATION = "EC2 Instance-terminate Lifecycle Action";
export const AUTO_SCALING_LAUNCH = "EC2 Instance-launch Lifecycle Action";
export const REBALANCE_RECOMMENDATION = "EC2 Instance Rebalance Recommendation";
export const HEALTH_EVENT = "AWS Health Event";

export function stateChangesTo(states: readonly string[]) {
  return { source: ["aws.ec2"], "detail-type": [STATE_CHANGE], detail: { state: [...states] } };
}

export const spotInterruptions = { source: ["aws.ec2"], "detail-type": [SPOT_INTERRUPTION] };

export const rebalanceRecommendations = { source: ["aws.ec2"], "detail-type": [REBALANCE_RECOMMENDATION] };

export const scheduledChanges = {
  source: ["aws.health"],
  "detail-type": [HEALTH_EVENT],
  detail: { service: ["EC2"], eventTypeCategory: ["scheduledChange"] },
};

/** The transition keeps out Auto Scaling's test notifications. */
export const autoScalingTerminations = {
  source: ["aws.autoscaling"],
  "detail-type": [AUTO_SCALING_TERMINATION],
  detail: { LifecycleTransition: ["autoscaling:EC2_INSTANCE_TERMINATING"] },
};

export const autoScalingLaunches = {
  source: ["aws.autoscaling"],
  "detail-type": [AUTO_SCALING_LAUNCH],
  detail: { LifecycleTransition: ["autoscaling:EC2_INSTANCE_LAUNCHING"] },
};

/** False only when the configuration puts the cluster's instances in another region or account than the event's. */
export function mayConcern({ region, roleArn }: ClusterConfig, event: Pick<AwsEvent, "region" | "account">): boolean {
  const differ = (ours?: string, theirs?: string) => ours !== undefined && theirs !== undefined && ours !== theirs;
  return !differ(region, event.region) && !differ(accountOf(roleArn), event.account);
}

/** The instance that an EC2 or Auto Scaling event is about. */
export function instanceIn({ source, detail }: AwsEvent): string {
  const field = source === "aws.autoscaling" ? "EC2InstanceId" : "instance-id";
  const id = detail[field];
  if (!isInstanceId(id)) throw new MalformedMessage(`missing or invalid: detail.${field}`);
  return id;
}

/** The instances that a Health event is about. It may also name hosts, volumes and the like. */
export function instancesAffectedBy({ detail: { affectedEntities }, resources }: AwsEvent): string[] {
  const entities = [affectedEntities].flat().map((each) => (each as { entityValue?: unknown } | null)?.entityValue);
  return [...new Set([...entities, resources].flat().filter(isInstanceId))];
}
