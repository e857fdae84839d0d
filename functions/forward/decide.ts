// From what was last announced of an object, and what is there now, to the events that are owed. All of this is pure.
import { digest } from "../../shared/sdk.ts";
import type { Baselines, Entry } from "./ledger.ts";
import { CREATED, DELETED, EVENT, type ForwardedEvent, type ObjectDetail, UNMATCHED, UPDATED } from "./public.ts";
import { admits, selected, selectionIdOf } from "./rules.ts";
import type { Rule } from "./settings.ts";
import { pickFields, type Rules, type Sighting } from "./sighting.ts";

/** A Kubernetes Event that keeps repeating is announced this often. */
const REPEAT_MS = 5 * 60_000;

/** An object, and the rules that select it. */
export interface Match {
  seen: Sighting;
  rules: Rules;
}

export interface Situation {
  cluster: ObjectDetail["cluster"];
  /** All the rules for the kind. */
  rules: Rule[];
  baselines: Baselines;
  now: number;
  match: Match | undefined;
  /** Without a match: the UID that a live read found under the name, if any. */
  unselectedUid?: string | undefined;
}

export interface Decision {
  /** Undefined when nothing has to be remembered. */
  next: Entry | undefined;
  /** In epoch milliseconds: when to look again at an Event whose repeat is being held back. */
  heldUntil?: number;
}

interface News {
  type: ForwardedEvent["detail-type"];
  before?: Sighting;
  after?: Sighting;
  changed?: string[];
}

/** `entry` owes nothing. */
export function decide(entry: Entry | undefined, situation: Situation): Decision {
  const { match, rules, now, cluster } = situation;
  const before = entry?.seen && rules.some((rule) => entry.seen && admits(rule, entry.seen)) ? entry.seen : undefined;
  const last = entry?.sequence ?? 0;
  const isSame = before && before.uid === match?.seen.uid;
  const news = isSame
    ? changeOf(before, match, last > 0, situation)
    : [...(before ? departureOf(before, situation) : []), ...(match ? arrivalOf(match, situation) : [])];
  if (isSame && before.event && news.length > 0 && now < last + REPEAT_MS)
    return { next: entry, heldUntil: last + REPEAT_MS };

  // The clock keeps the sequence growing when an object comes back after its entry has gone.
  const first = Math.max(last + 1, Math.floor(now));
  const owed = news.map((each, i) => eventOf(each, first + i, cluster));
  const sequence = owed.at(-1)?.detail.sequence ?? last;
  return { next: match || owed.length > 0 ? { seen: match?.seen, sequence, owed } : undefined };
}

/** Until a rule's first list has been stored, only the object's age tells whether it was there before the rule. */
function isNewTo(rule: Rule, { createdAt }: Sighting, { baselines }: Situation): boolean {
  const baseline = baselines[selectionIdOf(rule)];
  return rule.announceExisting || (!!baseline && (baseline.isComplete || Date.parse(createdAt) > baseline.since));
}

function arrivalOf({ seen, rules }: Match, situation: Situation): News[] {
  const isNew = rules.some((rule) => isNewTo(rule, seen, situation));
  return isNew ? [{ type: seen.event ? EVENT : CREATED, after: seen }] : [];
}

function departureOf(before: Sighting, { rules, unselectedUid }: Situation): News[] {
  // If today's rules would not have selected it, a rule has changed, and not the object.
  if (before.event || !rules.some((rule) => selected(rule, before))) return [];
  return [{ type: unselectedUid === before.uid ? UNMATCHED : DELETED, before }];
}

function changeOf(before: Sighting, match: Match, wasAnnounced: boolean, situation: Situation): News[] {
  const { seen: after, rules } = match;
  if (!wasAnnounced && rules.some((rule) => rule.announceExisting)) return arrivalOf(match, situation);
  if (after.event) return digest(before.event) === digest(after.event) ? [] : [{ type: EVENT, after }];
  // Two versions of a kind may spell the same content differently.
  if (before.apiVersion !== after.apiVersion) return [];
  // A path that was not followed before is news if the object has moved into its rule, but not if the rule was edited.
  const entered = rules.filter((rule) => !selected(rule, before) && isNewTo(rule, after, situation));
  const named = Object.keys(after.named).filter((path) =>
    Object.hasOwn(before.named, path)
      ? before.named[path] !== after.named[path]
      : entered.some(({ fields }) => fields?.includes(path)),
  );
  const [old, current] = [before.parts, after.parts];
  const parts = old && current ? Object.keys({ ...old, ...current }).filter((key) => old[key] !== current[key]) : [];
  const changed = [...new Set([...named, ...parts])].sort();
  return changed.length > 0 ? [{ type: UPDATED, before, after, changed }] : [];
}

function eventOf(news: News, sequence: number, cluster: Situation["cluster"]): ForwardedEvent {
  const { type, before, after, changed = [] } = news;
  const { apiVersion, kind, namespace, name, uid, createdAt, labels, event, named } = (after ?? before) as Sighting;
  const truncated = [before, after].some((each) => each?.isTruncated);
  const id = digest([cluster.name, uid, sequence], 32);
  const common = { id, sequence, cluster, apiVersion, kind, namespace, name, uid, createdAt, labels, truncated };
  if (event) return { "detail-type": EVENT, detail: { ...common, ...event } };
  const valuesIn = (seen?: Sighting) => (seen && !truncated ? pickFields(seen.fields, Object.keys(named)) : undefined);
  const detail = { ...common, changed, fields: valuesIn(after), previous: valuesIn(before) };
  return { "detail-type": type as Exclude<News["type"], typeof EVENT>, detail };
}
