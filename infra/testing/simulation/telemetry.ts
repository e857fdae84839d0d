// Takes the place of Powertools, and keeps what functions log and measure.
import type { Environment } from "./environment.ts";
import { type Scheduler, START } from "./scheduler.ts";

export interface LogLine {
  /** In epoch milliseconds. */
  at: number;
  function: string;
  level: string;
  message: string;
  [field: string]: unknown;
}

export interface Measurement {
  at: number;
  name: string;
  dimensions: Record<string, string>;
  value: number;
}

export function describeLine({ at, function: name, level, message, ...fields }: LogLine): string {
  return `${describeTime(at)} ${name} ${level} ${message} ${JSON.stringify(fields)}`;
}

export const describeTime = (at: number) => `${((at - START) / 1000).toFixed(3)}s`;

export class Telemetry {
  logs: LogLine[] = [];
  samples: Measurement[] = [];
  /** The zeros that follow a crossed threshold, so that its alarm clears. */
  allClears: Measurement[] = [];
  readonly #scheduler: Scheduler;

  constructor(scheduler: Scheduler) {
    this.#scheduler = scheduler;
  }

  log({ name, isDead }: Pick<Environment, "name" | "isDead">, level: string, message: string, fields?: object): void {
    if (isDead) return;
    const line = { ...fields, at: this.#scheduler.now, function: name, level, message };
    this.logs.push(line);
    this.#scheduler.note(`${name} ${message}`);
    if (process.env.OUTBOARD_TEST_LOG) process.stderr.write(`${describeLine(line)}\n`);
  }

  /** The modules, by their names. */
  powertools(environment: Environment): Record<string, object> {
    const telemetry = this;
    class Logger {
      readonly #keys = {};
      readonly #at = (level: string) => (message: string, fields?: object) =>
        telemetry.log(environment, level, message, { ...this.#keys, ...fields });
      readonly info = this.#at("INFO");
      readonly warn = this.#at("WARN");
      readonly error = this.#at("ERROR");
      readonly appendPersistentKeys = (keys: object) => void Object.assign(this.#keys, keys);
      debug() {}
    }
    class Metrics {
      readonly #dimensions: Record<string, string>;
      readonly #stored: Measurement[] = [];
      #kind: "samples" | "allClears" = "samples";
      constructor({ serviceName = "", defaultDimensions = {} }) {
        this.#dimensions = { service: serviceName, ...defaultDimensions };
      }
      addMetadata(key: string) {
        if (key === "allClear") this.#kind = "allClears";
      }
      addMetric(name: string, _unit: string, value: number) {
        if (!Number.isFinite(value)) telemetry.#scheduler.fail(new Error(`the metric ${name} was given ${value}`));
        this.#stored.push({ at: telemetry.#scheduler.now, name, dimensions: this.#dimensions, value });
      }
      hasStoredMetrics() {
        return this.#stored.length > 0;
      }
      publishStoredMetrics() {
        for (const sample of this.#stored.splice(0)) if (!environment.isDead) telemetry[this.#kind].push(sample);
      }
    }
    return {
      "@aws-lambda-powertools/logger": { Logger },
      "@aws-lambda-powertools/logger/middleware": { injectLambdaContext: () => ({ before() {} }) },
      "@aws-lambda-powertools/metrics": { Metrics },
    };
  }
}
