// Outboard in a CDK app of your own, with its alarms sent by email.
import { App, Stack } from "aws-cdk-lib";
import { EmailSubscription } from "aws-cdk-lib/aws-sns-subscriptions";
import { loadConfig, Outboard } from "outboard-k8s";

const stack = new Stack(new App(), "platform");
const outboard = new Outboard(stack, "Outboard", { config: loadConfig("outboard.yaml") });
outboard.alarmTopic.addSubscription(new EmailSubscription("on-call@example.com"));
