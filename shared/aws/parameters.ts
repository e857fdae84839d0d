// Parameter Store allows 40 reads a second for a whole account, and after a deploy every function is cold at once.
import { GetParametersCommand, type SSMClient } from "@aws-sdk/client-ssm";
import { chunks } from "../collections.ts";
import { Waiting } from "../errors.ts";
import { batched, clock, pause } from "../time.ts";
import { isThrottled } from "./client.ts";

const NAMES_PER_CALL = 10;
/** One process makes a few calls at once, and then four a second. */
const PACE = { everyMs: 250, burst: 4 };

export class ParametersThrottled extends Waiting {
  override readonly fix = "switch on higher throughput for Parameter Store in this account and region";
}

/** Reads that are asked for together share calls. */
export class ParameterReader {
  readonly #client: SSMClient;
  #paidUntil = 0;
  readonly #gathered = batched(async (names: string[]) => {
    const calls = chunks([...new Set(names)], NAMES_PER_CALL).flatMap((some) => {
      const values = this.#call(some);
      return some.map((name) => [name, values] as const);
    });
    return new Map(calls);
  });

  constructor(client: SSMClient) {
    this.#client = client;
  }

  /** Undefined if there is no such parameter. */
  async read(name: string): Promise<string | undefined> {
    return (await (await this.#gathered(name)).get(name))?.get(name);
  }

  async #call(Names: string[]): Promise<Map<string | undefined, string | undefined>> {
    this.#paidUntil = Math.max(this.#paidUntil, clock.now()) + PACE.everyMs;
    const wait = this.#paidUntil - PACE.burst * PACE.everyMs - clock.now();
    if (wait > 0) await pause(wait);
    try {
      const { Parameters = [] } = await this.#client.send(new GetParametersCommand({ Names, WithDecryption: true }));
      return new Map(Parameters.map(({ Name, Value }) => [Name, Value]));
    } catch (cause) {
      throw isThrottled(cause) ? new ParametersThrottled("Parameter Store is throttling reads", { cause }) : cause;
    }
  }
}
