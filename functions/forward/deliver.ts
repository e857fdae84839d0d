// Publishes what an entry owes, within the rate limit.
import { batched, clock, count, observe, put, retryConflicts } from "../../shared/sdk.ts";
import type { Ledger, Slot } from "./ledger.ts";
import { metrics } from "./metrics.ts";
import { grant, type Usages } from "./rate.ts";
import { admits, rulesFor } from "./rules.ts";
import type { ForwardContext } from "./settings.ts";

/** The keys of one invocation that ask within this time share one write. */
const GATHER_MS = 20;

/** Gives the slot as it is afterwards. If its entry has a `due`, the events are still owed. */
export async function deliver(slot: Slot, ledger: Ledger, context: ForwardContext): Promise<Slot> {
  const { entry, key } = slot;
  if (!entry?.owed.length || (entry.due ?? 0) > clock.now()) return slot;
  // Narrowing a rule is how an operator ends a storm, so that ends its backlog too.
  const rules = rulesFor(context.settings.rules, key.kind);
  const owed = entry.owed.filter(({ detail }) => rules.some((rule) => admits(rule, detail)));
  const due = owed.length > 0 ? await turnFor(owed.length, context) : undefined;
  if (due) return ledger.write(slot, { ...entry, due });

  for (const { "detail-type": detailType, detail } of owed) {
    if (context.dryRun) context.log.info("dry run: would publish", { detailType, detail });
    else await context.publish(detailType, detail);
  }
  count(metrics.forwarded, context.dryRun ? 0 : owed.length);
  return ledger.write(slot, entry.seen && { seen: entry.seen, sequence: entry.sequence, owed: [] });
}

async function turnFor(events: number, context: ForwardContext): Promise<number | undefined> {
  const ask = context.once(turnFor, () =>
    batched(async (requests: { events: number }[]) => {
      const turns = await takeTurns(requests, context);
      return new Map(requests.map((request, i) => [request, turns[i]]));
    }, GATHER_MS),
  );
  const request = { events };
  return (await ask(request)).get(request);
}

function takeTurns(requests: { events: number }[], { table, cluster, settings, dryRun }: ForwardContext) {
  // No cluster's name has a tilde.
  const key = { pk: "forwarded#~rate", sk: dryRun ? "dry-run" : "live" };
  const sizes = requests.map(({ events }) => events);
  return retryConflicts(async () => {
    const item = await table.get<{ usages: Usages }>(key);
    const { usages, turns, stormSeconds } = grant(
      item?.usages ?? {},
      cluster.name,
      settings.maxRate,
      sizes,
      clock.now(),
    );
    await table.write(put(key, { usages }, item));
    if (turns.some(Boolean)) observe(metrics.storm, stormSeconds, { Cluster: cluster.name });
    return turns;
  });
}
