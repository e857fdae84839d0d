import { type AwsEvent, MalformedMessage } from "../runtime/message.ts";
import { isInstanceId } from "./provider-id.ts";

/** The instance that an EC2 or Auto Scaling event is about. */
export function instanceIn({ source, detail }: AwsEvent): string {
  const field = source === "aws.autoscaling" ? "EC2InstanceId" : "instance-id";
  const id = detail[field];
  if (!isInstanceId(id)) throw new MalformedMessage(`missing or invalid: detail.${field}`);
  return id;
}
