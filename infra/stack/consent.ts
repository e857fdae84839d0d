// How the owner of an EKS cluster lets Outboard's functions sign in.
import { CfnAccessEntry } from "aws-cdk-lib/aws-eks";
import { Construct } from "constructs";
import { UsageError } from "../../shared/errors.ts";
import { HEALTH_CONTROLLER } from "../../shared/names.ts";
import { eksGroupOf } from "../cluster/manifests.ts";

export interface OutboardAccessProps {
  /** An EKS cluster in this stack's account and region. */
  clusterName: string;
  /** By identity: `outboard.roleArns`, or the `roleArns` that `outboard roles --json` prints. */
  roleArns: Readonly<Record<string, string>>;
}

/** An access entry for each function. It gives no right: those come from the output of `outboard manifests --group`. */
export class OutboardAccess extends Construct {
  constructor(scope: Construct, id: string, { clusterName, roleArns }: OutboardAccessProps) {
    super(scope, id);
    if (!roleArns[HEALTH_CONTROLLER])
      throw new UsageError(
        `roleArns lacks ${HEALTH_CONTROLLER}; pass outboard.roleArns, or those of outboard roles --json`,
      );
    for (const [identity, principalArn] of Object.entries(roleArns))
      new CfnAccessEntry(this, identity, { clusterName, principalArn, kubernetesGroups: [eksGroupOf(identity)] });
  }
}
