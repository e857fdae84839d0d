import { Stack } from "aws-cdk-lib";
import { CompositePrincipal, Role } from "aws-cdk-lib/aws-iam";
import type { Construct } from "constructs";
import { resourceNames } from "../../shared/names.ts";
import type { Job } from "./job.ts";

/** An access entry names one principal, so all functions reach EKS clusters as this role. It can do nothing in AWS. */
export function addEksRole(scope: Construct, deployment: string, jobs: Job[]): void {
  const role = new Role(scope, "EksRole", {
    roleName: resourceNames(deployment).eksRole(Stack.of(scope).region),
    assumedBy: new CompositePrincipal(...jobs.map((job) => job.role)),
  });
  for (const job of jobs) job.allow({ actions: ["sts:AssumeRole"], resources: [role.roleArn] });
}
