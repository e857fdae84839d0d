// Parameter Store, with its limit on reads for the whole account.
import type * as sdk from "@aws-sdk/client-ssm";
import type { Scheduler } from "../scheduler.ts";
import { type AwsCall, awsError } from "./call.ts";

const READS_PER_SECOND = 40;

export class Parameters {
  readonly values = new Map<string, string>();
  /** How many reads were refused for the limit. */
  throttled = 0;
  readonly #scheduler: Scheduler;
  #reads: number[] = [];

  constructor(scheduler: Scheduler) {
    this.#scheduler = scheduler;
  }

  readonly operations = {
    GetParameters: ({ Names = [] }: sdk.GetParametersCommandInput, { environment }: AwsCall) => {
      if (environment) this.#countRead();
      if (Names.length < 1 || Names.length > 10) throw awsError("ValidationException", "A call takes 1 to 10 names");
      const known = Names.filter((name) => this.values.has(name));
      return {
        Parameters: known.map((Name) => ({ Name, Value: this.values.get(Name) })),
        InvalidParameters: Names.filter((name) => !known.includes(name)),
      };
    },

    PutParameter: ({ Name = "", Value = "" }: sdk.PutParameterCommandInput) => {
      if (Buffer.byteLength(Value) > 8192) throw awsError("ValidationException", "A value holds at most 8 KB");
      this.values.set(Name, Value);
      return {};
    },

    DeleteParameters: ({ Names = [] }: sdk.DeleteParametersCommandInput) => ({
      DeletedParameters: Names.filter((name) => this.values.delete(name)),
    }),
  };

  #countRead(): void {
    const { now } = this.#scheduler;
    this.#reads = this.#reads.filter((at) => at > now - 1000);
    if (this.#reads.length < READS_PER_SECOND) return void this.#reads.push(now);
    this.throttled++;
    throw awsError("ThrottlingException", "Rate exceeded");
  }
}
