import { type App, Stack, type StackProps } from "aws-cdk-lib";
import { Outboard, type OutboardProps } from "./outboard.ts";

/** A stack that holds one deployment and is named after it. */
export class OutboardStack extends Stack {
  readonly outboard: Outboard;

  constructor(app: App, { config, owner, ...props }: OutboardProps & StackProps) {
    super(app, config.name, { description: "Outboard: Kubernetes controllers on Lambda", ...props });
    this.outboard = new Outboard(this, "Outboard", { config, owner });
  }
}
