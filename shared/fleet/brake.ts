import type { Table } from "../aws/table.ts";
import { Waiting } from "../errors.ts";
import { Cached } from "../time.ts";

export const BRAKE_KEY = { pk: "control", sk: "pause" };
const KNOWN_FOR_MS = 4000;

/** What is paused. A missing field means all. */
export interface Scope {
  cluster?: string;
  controller?: string;
}

export interface Pauses {
  scopes: Scope[];
}

export class Paused extends Waiting {}

export class Brake {
  readonly #pauses: Cached<Pauses | undefined>;

  constructor(table: Table) {
    this.#pauses = new Cached(() => table.get<Pauses>(BRAKE_KEY));
  }

  /** Throws if the operator has paused this work, or if that cannot be known. */
  async check(controller: string, cluster?: string): Promise<void> {
    const { scopes = [] } = (await this.#pauses.get(KNOWN_FOR_MS)) ?? {};
    const applies = (scope: Scope) =>
      (scope.controller ?? controller) === controller && (scope.cluster ?? cluster) === cluster;
    if (scopes.some(applies)) throw new Paused(`${controller} is paused${cluster ? ` in cluster ${cluster}` : ""}`);
  }
}
