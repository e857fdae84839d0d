import { type Context, done, eachKey, getOrCreate, type Key, type Outcome, terminal } from "../../shared/sdk.ts";
import { type Batch, batchOf } from "./batch.ts";
import { syncHub } from "./hub.ts";
import { KINDS } from "./keys.ts";
import { syncMember } from "./member.ts";
import { settingsOf } from "./members.ts";
import { probe } from "./probe.ts";

const HUB_KINDS: string[] = [KINDS.plan, KINDS.status, KINDS.stray];
const MEMBER_KINDS: string[] = [KINDS.member, KINDS.collect, KINDS.dispatch];
const DNS_LABEL = /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/;

export async function reconcileBatch(keys: Key[], context: Context): Promise<Outcome[]> {
  // Keys for one Service share a pass, instead of racing each other.
  const taskOf = ({ kind, namespace, name }: Key) =>
    JSON.stringify([HUB_KINDS.includes(kind), MEMBER_KINDS.includes(kind), namespace, name]);
  const groups = Map.groupBy(keys, taskOf);
  const batch = batchOf(context, groups.size);
  const running = new Map<string, Promise<Outcome>>();
  return eachKey(context, keys, (key) => {
    const kinds = new Set(groups.get(taskOf(key))?.map(({ kind }) => kind));
    return getOrCreate(running, taskOf(key), () => run(batch, key, kinds));
  });
}

async function run(context: Batch, { kind, namespace = "", name }: Key, kinds: ReadonlySet<string>): Promise<Outcome> {
  if (kind === KINDS.health) return probe(context).then(() => done);
  // Names go into selectors and table keys, and one that came from a slice's label can be nearly anything.
  if (!DNS_LABEL.test(namespace) || !DNS_LABEL.test(name)) return terminal(new Error("no Service can have this name"));
  if (MEMBER_KINDS.includes(kind)) return syncMember(context, { namespace, name }, kinds);
  if (!HUB_KINDS.includes(kind)) return terminal(new Error(`unknown kind ${JSON.stringify(kind)}`));
  // A hint can outlive a change of hub.
  return context.cluster.name === settingsOf(context.config).hub ? syncHub(context, { namespace, name }, kinds) : done;
}
