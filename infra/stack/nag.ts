import { Stack, Validations } from "aws-cdk-lib";
import type { Construct } from "constructs";

/** Tells cdk-nag why a rule does not apply. */
export function acknowledge(construct: Construct, rule: string, reason: string): void {
  Validations.of(construct).acknowledge({ id: `AwsSolutions-${rule}`, reason });
}

export function acknowledgeWildcard(construct: Construct, resource: string, reason: string): void {
  acknowledge(construct, `IAM5[Resource::${flatten(Stack.of(construct).resolve(resource))}]`, reason);
}

/** cdk-nag's spelling of a value that holds intrinsics. */
function flatten(value: unknown): string {
  if (typeof value === "string") return value;
  const intrinsic = value as {
    Ref?: string;
    "Fn::GetAtt"?: string[];
    "Fn::Join"?: [string, unknown[]];
    "Fn::ImportValue"?: unknown;
  };
  if (intrinsic["Fn::ImportValue"]) return flatten(intrinsic["Fn::ImportValue"]);
  const join = intrinsic["Fn::Join"];
  return join ? join[1].map(flatten).join(join[0]) : `<${intrinsic.Ref ?? intrinsic["Fn::GetAtt"]?.join(".")}>`;
}
