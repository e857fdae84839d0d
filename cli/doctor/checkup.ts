import { messageOf } from "../../shared/errors.ts";
import type { Finding } from "../../shared/sdk/cli.ts";
import { isDenied } from "../aws-errors.ts";

/** What one run of `doctor` has found wrong, has seen work, and could not look at. */
export class Checkup {
  readonly findings: Finding[] = [];
  readonly verified: { check: string; detail: string; ms?: number }[] = [];
  readonly skipped: string[] = [];

  /** A check that fails hides no other. One that the operator has no right to make says nothing of the deployment. */
  async attempt<T>(what: string, run: () => Promise<T>, cluster?: string): Promise<T | undefined> {
    try {
      return await run();
    } catch (error) {
      const fix = "check the stack, and your own way to AWS";
      if (isDenied(error)) this.skipped.push(`${cluster ? `${cluster}: ` : ""}${what}: ${messageOf(error)}`);
      else
        this.findings.push({
          check: "access",
          cluster,
          problem: `${what} could not be checked: ${messageOf(error)}`,
          fix,
        });
      return undefined;
    }
  }
}
