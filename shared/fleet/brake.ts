import type { Table } from "../aws/table.ts";
import { Waiting } from "../errors.ts";
import { Cached } from "../time.ts";

export const BRAKE_KEY = { pk: "control", sk: "pause" };
const KNOWN_FOR_MS = 4000;

/** What is paused. A missing field means all. */
export interface Scope {
  cluster?: string | undefined;
  controller?: string | undefined;
}

export interface Pauses {
  scopes: Scope[];
}

export function covers(outer: Scope, { controller, cluster }: Scope): boolean {
  return (outer.controller ?? controller) === controller && (outer.cluster ?? cluster) === cluster;
}

export function describeScope({ controller = "everything", cluster }: Scope): string {
  return cluster ? `${controller} in cluster ${cluster}` : controller;
}

export class Paused extends Waiting {}

export class Brake {
  readonly #pauses: Cached<Pauses | undefined>;

  constructor(table: Table) {
    this.#pauses = new Cached(() => table.get<Pauses>(BRAKE_KEY));
  }

  /** Throws if the operator has paused this work, or if that cannot be known. */
  async check(controller: string, cluster?: string): Promise<void> {
    // It changes nothing outside the table, and its alarms matter most while the rest is paused.
    if (controller === "clusters") return;
    const { scopes = [] } = (await this.#pauses.get(KNOWN_FOR_MS)) ?? {};
    const pause = scopes.find((scope) => covers(scope, { controller, cluster }));
    if (pause) throw new Paused(`${describeScope(pause)} is paused`);
  }
}
