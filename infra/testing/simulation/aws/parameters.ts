// Parameter Store, with its limits for the whole account. They hold only for functions.

import type * as sdk from "@aws-sdk/client-ssm";
import type { Scheduler } from "../scheduler.ts";
import { type AwsCall, awsError } from "./call.ts";
import { RateLimit } from "./rate-limit.ts";

export class Parameters {
  readonly values = new Map<string, string>();
  readonly #reads: RateLimit;
  readonly #writes: RateLimit;

  constructor(scheduler: Scheduler) {
    this.#reads = new RateLimit(scheduler, 40);
    this.#writes = new RateLimit(scheduler, 3);
  }

  /** How many calls were refused for a limit. */
  get throttled(): number {
    return this.#reads.throttled + this.#writes.throttled;
  }

  readonly operations = {
    GetParameters: ({ Names = [] }: sdk.GetParametersCommandInput, { environment }: AwsCall) => {
      if (environment) this.#reads.take();
      if (Names.length < 1 || Names.length > 10) throw awsError("ValidationException", "A call takes 1 to 10 names");
      const known = Names.filter((name) => this.values.has(name));
      return {
        Parameters: known.map((Name) => ({ Name, Value: this.values.get(Name) })),
        InvalidParameters: Names.filter((name) => !known.includes(name)),
      };
    },

    GetParametersByPath: ({ Path, NextToken = "" }: sdk.GetParametersByPathCommandInput, { environment }: AwsCall) => {
      if (environment) this.#reads.take();
      const rest = [...this.values.keys()].filter((name) => name.startsWith(`${Path}/`) && name > NextToken).sort();
      const Parameters = rest.slice(0, 10).map((Name) => ({ Name, Value: this.values.get(Name) }));
      return { Parameters, NextToken: rest[10] && rest[9] };
    },

    PutParameter: ({ Name = "", Value = "" }: sdk.PutParameterCommandInput, { environment }: AwsCall) => {
      if (environment) this.#writes.take();
      if (Buffer.byteLength(Value) > 8192) throw awsError("ValidationException", "A value holds at most 8 KB");
      this.values.set(Name, Value);
      return {};
    },

    DeleteParameters: ({ Names = [] }: sdk.DeleteParametersCommandInput) => ({
      DeletedParameters: Names.filter((name) => this.values.delete(name)),
    }),
  };
}
