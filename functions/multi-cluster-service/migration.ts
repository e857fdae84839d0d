// What the first release stored and queued. It kept a plan for each Service, and for each of its clusters a report and
// the slices, in parts. Its health items are still today's.
import pMap from "p-map";
import { type FleetContext, type Key, type RoutedKey, remove, type Stored } from "../../shared/sdk.ts";
import type { Content, Source } from "../service-sharing/public.ts";
import {
  type Api,
  fitted,
  idOf,
  json,
  memberKey,
  type Service,
  type ServiceRecord,
  type ServiceRef,
  serviceKey,
  unpack,
} from "../service-sharing/public.ts";
import type { Plan } from "./plan.ts";
import { LABELS, MULTI_CLUSTER_SERVICES, settingsOf } from "./resources.ts";
import { type Template, templateOf } from "./service-copy.ts";

const [PLANS, REPORTS, PARTS] = ["mcs#plans", "mcs#reports", "mcs#slices"];
const DRY_RUN = ["plans", "reports", "slices"].map((kind) => `mcs#dry-run#${kind}`);
const SERVICE_KINDS = ["MultiClusterService", "Status", "Stray", "Service", "Collect", "Dispatch"];
/** A sweep has other work too. The next one goes on. */
const REMOVALS_IN_A_SWEEP = 2000;

interface OldPlan {
  providers: string[];
  consumers: string[];
  holders: string[];
  involved: string[];
  hubUid?: string;
  template?: Uint8Array;
}

type OldPart = { slice: string; digest: string; index: number; of: number; bytes: Uint8Array } | { slices: unknown };

export function migrateKey(key: Key): RoutedKey {
  if (key.kind === "Health") return memberKey(key.name);
  return SERVICE_KINDS.includes(key.kind) ? { ...key, ...serviceKey(MULTI_CLUSTER_SERVICES, key) } : key;
}

/** Sort keys run `namespace/name/cluster/`. */
const serviceOf = ({ sk }: Stored<object>) => sk.split("/", 2).join("/");
const clusterOf = ({ sk }: Stored<object>) => sk.split("/")[2] ?? "";

export const migration: NonNullable<Api<Plan>["migration"]> = {
  async convert(fleet, store, ref) {
    const { table, config } = fleet;
    const prefix = `${idOf(ref)}/`;
    const old = await table.get<OldPlan>({ pk: PLANS, sk: prefix });
    if (!old) return undefined;
    const [reports, parts] = await Promise.all([
      table.query<{ createdUid?: string }>(REPORTS, prefix),
      table.query<OldPart>(PARTS, prefix),
    ]);
    const record: ServiceRecord<Plan> = fitted({
      facts: json(planFrom(ref, old)),
      clusters: old.involved,
      owed: [],
      created: reports.flatMap((report) => (report.createdUid ? [[clusterOf(report), report.createdUid]] : [])),
      lastKnown: [...Map.groupBy(parts, clusterOf)].map(([provider, own]) => [provider, sourcesFrom(provider, own)]),
      holds: [],
      warned: [],
    });
    if (settingsOf(config).dryRun) return record;
    // If this loses a race, the winner has stored the same.
    if (await table.tryWrite(store.saving(ref, record, undefined), remove(old)))
      await removeAll(fleet, [...reports, ...parts]);
    return record;
  },

  async sweep(fleet, converted) {
    const { table, config, log } = fleet;
    const waiting = new Set<string>();
    const list = (pk: string) =>
      table.query<object>(pk, "", ({ key, message }) => {
        log.error("skipped a table item", { error: message });
        waiting.add(key.sk.split("/", 2).join("/"));
      });
    const plans = await list(PLANS);
    for (const id of plans.map(serviceOf)) if (!converted.has(id)) waiting.add(id);
    const rest = (await Promise.all([REPORTS, PARTS, ...DRY_RUN].map(list))).flat();
    const obsolete = [...plans, ...rest].filter((item) => DRY_RUN.includes(item.pk) || !waiting.has(serviceOf(item)));
    if (!settingsOf(config).dryRun) await removeAll(fleet, obsolete.slice(0, REMOVALS_IN_A_SWEEP));
    return [...waiting];
  },
};

function removeAll({ table }: FleetContext, items: Stored<object>[]) {
  return pMap(items, (item) => table.tryWrite(remove(item)), { concurrency: 8 });
}

function planFrom(ref: ServiceRef, { providers, consumers, holders, hubUid, template: packed }: OldPlan): Plan {
  const old = packed && unpack<Omit<Template, "withheld">>(packed);
  // It had in it what now stays on the hub. Who chose its node ports and families is not known, so copies keep theirs.
  const hub = old && ({ metadata: { ...ref, uid: hubUid, ...old }, spec: old.spec } as unknown as Service);
  const template = hub && templateOf(hub, old.labels[LABELS.permanentId] ?? "");
  const isShared = providers.length + consumers.length > 0;
  return { hubUid, holders, ...(isShared && { share: { providers, consumers, template } }) };
}

/** A slice whose write was left half done is left out. */
function sourcesFrom(provider: string, items: OldPart[]): Source[] {
  const parts = items.filter((item) => "slice" in item).sort((a, b) => a.index - b.index);
  return [...Map.groupBy(parts, ({ slice }) => slice)].flatMap(([name, own]) => {
    const isWhole = own.every(({ of, digest }) => of === own.length && digest === own[0]?.digest);
    return isWhole ? [{ provider, name, content: unpack<Content>(Buffer.concat(own.map(({ bytes }) => bytes))) }] : [];
  });
}
