// Brings entries up to date, then sends what they owe. A notice is stored, leased, sent and struck off, in that
// order, so a crash can repeat one but cannot lose it.
import pMap from "p-map";
import { randomId } from "../../shared/ids.ts";
import {
  again,
  type Context,
  done,
  eachKey,
  failed,
  type Key,
  NODES,
  type Outcome,
  terminal,
  Waiting,
} from "../../shared/sdk.ts";
import { abortAfter, clock } from "../../shared/time.ts";
import { deliver } from "./delivery.ts";
import { Monitoring } from "./dynatrace.ts";
import { type Entry, NOTICE } from "./entry.ts";
import { factsOf } from "./facts.ts";
import { type EntryRef, Store } from "./store.ts";
import { deleted, delivered, leased, missed, sighted } from "./transitions.ts";

/** Sending stops well before its lease ends, which leaves time to record what was sent. */
const SENDING_MS = 20_000;
const LEASE_MS = 30_000;

export async function reconcileBatch(keys: Key[], context: Context): Promise<Outcome[]> {
  const store = new Store(context);
  const monitoring = new Monitoring(context);
  const owing = new Map<string, { ref: EntryRef; positions: number[] }>();

  const outcomes = await eachKey(
    context,
    [...keys.entries()],
    async ([position, { kind, name, uid: named, tombstone }]) => {
      // A DynaKube names a Node without its UID.
      const uid = named ?? (await context.kube.get(NODES, { name }))?.metadata.uid;
      if (!uid) return done;
      const ref = { cluster: context.cluster.name, name, uid };
      if (kind === NOTICE || (await refresh(context, store, monitoring, ref, tombstone))?.notices.length) {
        owing.set(uid, { ref, positions: [...(owing.get(uid)?.positions ?? []), position] });
      }
      return done;
    },
  );

  const debts = [...owing.values()];
  const refs = debts.map(({ ref }) => ref);
  for (const [i, outcome] of (await sendOwed(context, store, monitoring, refs)).entries()) {
    for (const position of debts[i]?.positions ?? []) outcomes[position] = outcome;
  }
  return outcomes;
}

function refresh(context: Context, store: Store, monitoring: Monitoring, ref: EntryRef, tombstone: Key["tombstone"]) {
  const { name, uid } = ref;
  // The Node is read after its entry. Had it been read first, it could be missing only because it is too new.
  return store.update(ref, async (entry) => {
    if (entry?.gone !== undefined) return entry;
    const node = await context.kube.get(NODES, { name });
    const occasion = { cluster: context.cluster, now: clock.now() };
    if (node?.metadata.uid !== uid) return entry ? deleted(entry, occasion) : missed(ref, tombstone, occasion);
    const owner = (await monitoring.ownersIfKnown()).get(name);
    return sighted(entry, { name, uid, ...factsOf(node) }, owner, occasion);
  });
}

async function sendOwed(context: Context, store: Store, monitoring: Monitoring, refs: EntryRef[]): Promise<Outcome[]> {
  const lease = { holder: randomId(), until: clock.now() + LEASE_MS };
  const signal = AbortSignal.any([context.signal, abortAfter(SENDING_MS)]);
  const held = new Map<number, { ref: EntryRef; entry: Entry }>();

  const outcomes = await eachKey(context, [...refs.entries()], async ([i, ref]) => {
    const entry = await store.update(ref, (entry) => entry && leased(entry, lease, clock.now()));
    if (entry?.lease?.holder === lease.holder) held.set(i, { ref, entry });
    // If the other holder crashes, its message stays hidden for minutes. This key takes over sooner.
    else if (entry?.lease) return again((entry.lease.until - clock.now()) / 1000);
    return done;
  });

  const entries = [...held.values()].map(({ entry }) => entry);
  const { arrived, errors } = await deliver(context, monitoring, entries, signal);
  // Not `eachKey`: what was sent has to be recorded even when time is up.
  await pMap(
    held,
    async ([i, { ref }]) => {
      const recorded = store.update(ref, (entry) => entry && delivered(entry, lease.holder, arrived));
      outcomes[i] = await recorded.then((entry) => afterSending(entry, errors, context), failed);
    },
    { concurrency: 16 },
  );
  return outcomes;
}

/** A destination may be down for days. Its notices are safe in the table, so they are never dead-lettered. */
function afterSending(entry: Entry | undefined, errors: ReadonlyMap<string, string>, { config }: Context): Outcome {
  const newest = entry?.notices.at(-1);
  if (!newest) return done;
  const cause = errors.get(newest.id);
  if (!cause) return again();
  const fix = "mend that destination; the notice is kept, and each sweep sends it again";
  const error = new Waiting(`its ${newest.reason} notice has not reached ${newest.owedTo.join(" or ")}: ${cause}`, {
    fix,
  });
  return clock.now() - newest.time < config.sweepInterval * 1000 ? failed(error) : terminal(error);
}
