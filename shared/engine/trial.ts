// What the table knows of a canary's trial: whether it goes on, and how both versions have fared.

import { stateOf } from "../aws/state.ts";
import type { Table } from "../aws/table.ts";
import type { Canary } from "../config/canary.ts";

/** A cause that passes can end between the canary's try and the stable version's, but not twice so far apart. */
const STRIKES_APART_MS = 5000;
const STRIKE_FOR_MS = 86_400_000;
export const TALLY_FOR_MS = 86_400_000;

export interface Trial {
  revision: string;
  /** Counts the operator's retries. */
  round: number;
  /** The last time that the canary failed on an object, and the stable version then did not. */
  strike?: { at: number; cause: string } | undefined;
  /** Set once its clusters are back with the stable version. A cause says that they went back by themselves. */
  stopped?: { at: number; cause?: string | undefined } | undefined;
}

export type Version = "stable" | "canary";

export interface Tally {
  reconciles: number;
  failures: number;
  /** Their durations, added up. */
  ms: number;
}

/** In place of a cluster's name. */
export const trialPartition = (controller: string) => stateOf(controller, "~canary");
const trialKey = ({ controller }: Canary) => ({ pk: trialPartition(controller), sk: "trial" });

/** What is stored of another revision says nothing of this one. */
function trialOf({ revision }: Canary, stored: Trial | undefined): Trial {
  if (stored?.revision !== revision) return { revision, round: 0 };
  return { revision, round: stored.round, strike: stored.strike, stopped: stored.stopped };
}

export async function readTrial(table: Table, canary: Canary): Promise<Trial> {
  return trialOf(canary, await table.get<Trial>(trialKey(canary)));
}

/** `change` gives undefined to leave the trial as it is. */
export async function updateTrial(
  table: Table,
  canary: Canary,
  change: (trial: Trial) => Trial | undefined,
): Promise<Trial> {
  return trialOf(canary, await table.update<Trial>(trialKey(canary), (stored) => change(trialOf(canary, stored))));
}

/** The second strike ends the trial. So does a first that `isFatal`. Undefined if it changes nothing. */
export function afterStrike(trial: Trial, cause: string, isFatal: boolean, at: number): Trial | undefined {
  const since = at - (trial.strike?.at ?? -Infinity);
  if (trial.stopped || (!isFatal && since < STRIKES_APART_MS)) return undefined;
  return { ...trial, strike: { at, cause }, stopped: isFatal || since < STRIKE_FOR_MS ? { at, cause } : undefined };
}

/** Each process keeps an item of its own under this, so that none waits for another. */
export const tallyPrefix = ({ revision, round }: Trial, version: Version) => `tally#${revision}#${round}#${version}#`;

export async function readTally(table: Table, { controller }: Canary, trial: Trial, version: Version): Promise<Tally> {
  const items = await table.query<Tally>(trialPartition(controller), tallyPrefix(trial, version));
  const sum = (field: keyof Tally) => items.reduce((total, item) => total + item[field], 0);
  return { reconciles: sum("reconciles"), failures: sum("failures"), ms: sum("ms") };
}
