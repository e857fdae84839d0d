import { Stack, type StackProps } from "aws-cdk-lib";
import type { Construct } from "constructs";
import { Outboard, type OutboardProps } from "./outboard.ts";

/** A stack that holds one deployment and is named after it. */
export class OutboardStack extends Stack {
  readonly outboard: Outboard;

  /** `scope` is an `App` or a `Stage`. */
  constructor(scope: Construct, props: OutboardProps & StackProps) {
    super(scope, props.config.name, { description: "Outboard: Kubernetes controllers on Lambda", ...props });
    this.outboard = new Outboard(this, "Outboard", props);
  }
}
