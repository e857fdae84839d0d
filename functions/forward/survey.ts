// Compares all of one kind with the ledger. It makes up for missed hints, and takes in what a new rule finds.
import {
  chunks,
  clock,
  done,
  failed,
  hasCode,
  type Key,
  messageOf,
  type Outcome,
  ReconcileError,
  terminal,
  WriteConflict,
} from "../../shared/sdk.ts";
import { decide, type Match } from "./decide.ts";
import { type Baselines, type Entry, idOf, isStored, Ledger, type Slot } from "./ledger.ts";
import { clusterOf, ledgerOf } from "./reconcile.ts";
import { kindIdOf, resourceOf, rulesFor, selected, selectionIdOf, selectionOf } from "./rules.ts";
import type { ForwardContext, Rule } from "./settings.ts";
import { type Rules, sightingOf } from "./sighting.ts";

/** The kind of key whose name is a kind's id. */
export const SURVEY = "Rules";

/** Each kind gets a key of its own, so that one which fails stops no other. */
export async function sweep(context: ForwardContext): Promise<void> {
  await context.connection.verify();
  const kinds = new Set([...context.settings.rules.map(kindIdOf), ...(await ledgerOf(context).kinds())]);
  await context.enqueue([...kinds].map((name) => ({ kind: SURVEY, name })));
  if (!context.dryRun) await new Ledger(context.table, context.cluster.name, true).forget();
}

export async function survey(kind: string, context: ForwardContext): Promise<Outcome> {
  const ledger = ledgerOf(context);
  const rules = rulesFor(context.settings.rules, kind);
  const stored = await ledger.baselines(kind);
  const fresh = { since: clock.now(), isComplete: false };
  const baselines: Baselines = Object.fromEntries(rules.map(selectionIdOf).map((id) => [id, stored[id] ?? fresh]));
  if (Object.keys(stored).length !== Object.keys(baselines).length || Object.values(baselines).includes(fresh))
    await ledger.setBaselines(kind, baselines);
  if (rules.length === 0) return ledger.forget(kind).then(() => done);

  const slots = await ledger.readKind(kind);
  const { matches, unreadable, refused } = await listAll(kind, rules, context);
  const [keys, quiet]: [Key[], [Slot, Entry | undefined][]] = [[...unreadable.values()], []];
  for (const [id, { seen }] of matches)
    if (!slots.has(id)) slots.set(id, { key: { kind, namespace: seen.namespace, name: seen.name } });
  for (const [id, slot] of slots) {
    const { seen, owed = [], due = 0 } = slot.entry ?? {};
    const isUnknown = unreadable.has(id) || [...refused.keys()].some((rule) => seen && selected(rule, seen));
    if (owed.length > 0 && due <= clock.now()) keys.push(slot.key);
    if (owed.length > 0 || isUnknown) continue;
    const situation = { cluster: clusterOf(context), rules, baselines, now: clock.now(), match: matches.get(id) };
    const { next } = decide(slot.entry, situation);
    // A list is no ground for an announcement. The object's own key reads it afresh.
    if (next?.owed.length) keys.push(slot.key);
    else if (!isStored(slot, next)) quiet.push([slot, next]);
  }
  await context.enqueue(keys);
  for (const some of chunks(quiet, 32))
    await Promise.all(some.map(([slot, next]) => ledger.write(slot, next).catch(unlessConflict)));

  const completed = rules.flatMap((rule) => {
    const [id, baseline] = [selectionIdOf(rule), baselines[selectionIdOf(rule)]];
    return refused.has(rule) || baseline?.isComplete ? [] : [[id, { ...baseline, isComplete: true }]];
  });
  if (completed.length > 0) await ledger.setBaselines(kind, { ...baselines, ...Object.fromEntries(completed) });
  // A missing right is retried, so that it ends in an alarm. A kind may well be in only some of a group's clusters.
  const denial = refused.values().find(({ cause }) => hasCode(cause, 403));
  const [refusal] = refused.values();
  return denial ? failed(denial) : refusal ? terminal(refusal) : done;
}

/** The object's own key has got there first. */
function unlessConflict(error: unknown): void {
  if (!(error instanceof WriteConflict)) throw error;
}

async function listAll(kind: string, rules: Rule[], context: ForwardContext) {
  const matches = new Map<string, Match>();
  const unreadable = new Map<string, Key>();
  const refused = new Map<Rule, ReconcileError>();
  for (const rule of rules) {
    try {
      await context.kube.scan(resourceOf(rule), selectionOf(rule, rules), (object) => {
        const { namespace, name, uid } = object.metadata;
        const id = idOf({ namespace, name });
        const known = matches.get(id);
        const selecting: Rules = known?.seen.uid === uid ? [...known.rules, rule] : [rule];
        try {
          matches.set(id, { seen: sightingOf(object, selecting), rules: selecting });
        } catch {
          // It is nested too deeply for the stack. Its own key reports that.
          unreadable.set(id, { kind, namespace, name });
        }
      });
    } catch (error) {
      refused.set(rule, await refusalOf(rule, error, context));
    }
  }
  return { matches, unreadable, refused };
}

/** Throws any error that a retry may cure. */
async function refusalOf(rule: Rule, cause: unknown, { kube, cluster }: ForwardContext): Promise<ReconcileError> {
  const { apiVersion, kind, plural } = resourceOf(rule);
  if (await kube.isNotServed(resourceOf(rule), cause)) {
    const where = rule.namespace ? " in a namespace" : "";
    const fix = `install the CRD of ${kind}, or make the rule agree with kubectl api-resources; an irregular name needs plural`;
    const message = `the cluster does not serve ${plural} of ${apiVersion}${where}`;
    return new ReconcileError(message, { reason: "KindNotServed", fix, cause });
  }
  if (!hasCode(cause, 400, 403)) throw cause;
  const fix =
    cause.code === 403
      ? `run outboard connect --cluster ${cluster.name}, which grants what the rules need`
      : "correct the rule's fieldSelector; each kind supports only a few fields";
  return new ReconcileError(`the rule for ${kind} was refused: ${messageOf(cause)}`, {
    reason: "RuleRefused",
    fix,
    cause,
  });
}
