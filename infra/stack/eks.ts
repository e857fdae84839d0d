import { Stack } from "aws-cdk-lib";
import { CompositePrincipal, Role } from "aws-cdk-lib/aws-iam";
import type { Construct } from "constructs";
import { resourceNames } from "../../shared/names.ts";
import type { OutboardFunction } from "./function.ts";

/** The role of a shared credential for EKS. It can do nothing in AWS, and `connect` deletes its access entry. */
export function addSharedEksRole(scope: Construct, deployment: string, all: OutboardFunction[]): void {
  const functions = all.filter(({ usesSharedCredential }) => usesSharedCredential);
  const role = new Role(scope, "EksRole", {
    roleName: resourceNames(deployment).eksRole(Stack.of(scope).region),
    assumedBy: new CompositePrincipal(...functions.map((each) => each.role)),
  });
  for (const each of functions) each.allow({ actions: ["sts:AssumeRole"], resources: [role.roleArn] });
}
