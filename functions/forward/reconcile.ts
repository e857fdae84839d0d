// One object: publish what is owed, read the object, store what is news, and publish that.
import { again, clock, done, hasCode, type Key, type Outcome, retryConflicts } from "../../shared/sdk.ts";
import { decide, type Match, type Situation } from "./decide.ts";
import { deliver } from "./deliver.ts";
import { Ledger } from "./ledger.ts";
import { resourceOf, rulesFor, selected, selectionOf } from "./rules.ts";
import type { ForwardContext, Rule } from "./settings.ts";
import { type Rules, type Sighting, sightingOf } from "./sighting.ts";

export const ledgerOf = ({ table, cluster, dryRun }: ForwardContext) => new Ledger(table, cluster.name, dryRun);

export const clusterOf = ({ cluster: { name, labels = {} } }: ForwardContext) => ({ name, labels });

export function reconcileObject(key: Key, context: ForwardContext): Promise<Outcome> {
  const ledger = ledgerOf(context);
  const rules = rulesFor(context.settings.rules, key.kind);
  const comeBack = (at: number | undefined) => (at ? again(Math.max(0, at - clock.now()) / 1000) : done);
  return retryConflicts(async () => {
    // The entry is read before the object, so a write that succeeds never replaces a later state.
    const slot = await deliver(await ledger.read(key), ledger, context);
    if (slot.entry?.due) return comeBack(slot.entry.due);
    const [baselines, found] = await Promise.all([
      ledger.baselines(key.kind),
      look(key, rules, slot.entry?.seen, context),
    ]);
    const situation = { cluster: clusterOf(context), rules, baselines, now: clock.now(), ...found };
    const { next, heldUntil } = decide(slot.entry, situation);
    const { entry } = await deliver(await ledger.write(slot, next), ledger, context);
    return comeBack(entry?.due ?? heldUntil);
  });
}

/** Asks the API server which rules select the object, since only it knows what a field selector means. */
async function look(
  { namespace, name }: Key,
  rules: Rule[],
  before: Sighting | undefined,
  { kube }: ForwardContext,
): Promise<Pick<Situation, "match" | "unselectedUid">> {
  const byName = `metadata.name=${name.replace(/[\\,=]/g, "\\$&")}`;
  let match: Match | undefined;
  for (const rule of rules.filter((each) => (each.namespace ?? namespace) === namespace)) {
    const fieldSelector = [byName, rule.fieldSelector].filter(Boolean).join();
    const listed = await kube
      .list(resourceOf(rule), { ...selectionOf(rule, rules), namespace, fieldSelector })
      .catch((error: unknown) => {
        // A rule that the cluster refuses is the survey's to report, and must not stop the kind's other rules.
        if (hasCode(error, 400, 403) && !(before && selected(rule, before))) return [];
        throw error;
      });
    const object = listed.find(({ metadata }) => metadata.name === name);
    if (!object) continue;
    const selecting: Rules = match?.seen.uid === object.metadata.uid ? [...match.rules, rule] : [rule];
    match = { seen: sightingOf(object, selecting), rules: selecting };
  }
  const former = before && !before.event && rules.find((rule) => selected(rule, before));
  if (match || !former) return { match };
  return { match, unselectedUid: (await kube.get(resourceOf(former), { namespace, name }))?.metadata.uid };
}
