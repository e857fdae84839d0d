// The sweep lists each cluster once, makes every Service's pass over those lists, and enqueues each that would write.
// A large fleet is swept in parts.

import pMap from "p-map";
import { getOrCreate } from "../../shared/collections.ts";
import { schemaOf } from "../../shared/kube/schema.ts";
import {
  type Context,
  digest,
  type FleetContext,
  type KubeObject,
  messageOf,
  observe,
  type Resource,
  remove,
} from "../../shared/sdk.ts";
import { clock, within } from "../../shared/time.ts";
import { type Api, addressesKey, idOf, memberKey, refOf, SLICES, type Slice, serviceKey, union } from "./api.ts";
import { type FleetHealth, nextProbeDelay } from "./health.ts";
import type { Access } from "./member.ts";
import { NOBODY } from "./overlap.ts";
import { type Position, START, stepAt } from "./parts.ts";
import { Late, Pass } from "./pass.ts";
import { outcomeOf, probe } from "./reconcile.ts";
import { membershipOf, membersOf } from "./settings.ts";
import { isSealed, SERVICE_NAME } from "./slices.ts";
import { Store } from "./store.ts";
import { overlappingRanges } from "./warnings.ts";

/** For each of the two rounds of lists. The Services of a cluster that takes longer are enqueued, and so caught up. */
const LISTS_MS = { roots: 8000, rest: 25_000 };

/** An AWS client has 50 connections, and a call that waits for one uses up its time. */
const PROBES_AT_ONCE = 32;

/** What one cluster held. */
class Snapshot {
  readonly objects = new Map<string, KubeObject>();
  readonly slices = new Map<string, Slice[]>();
  /** For each Service, the kinds of which it has an object with our marks. */
  readonly marked = new Map<string, Set<Resource>>();
  error: unknown;

  add({ kind }: Resource, object: KubeObject): void {
    this.objects.set(`${kind} ${idOf(object.metadata)}`, object);
  }

  /** A list that fails or is cut short is never taken as empty: every read of the snapshot then fails. */
  async fill(timeoutMs: number, list: () => Promise<unknown>): Promise<void> {
    if (this.error) return;
    const listed = list().then(
      () => ({ error: undefined }),
      (error: unknown) => ({ error }),
    );
    this.error = ((await within(timeoutMs, listed)) ?? { error: new Late("it is slow") }).error;
  }

  access(context: Context, write: () => Promise<never>, visit: (kind: Resource) => void): Access {
    const read = async <T>(kind: Resource, value: T) => {
      visit(kind);
      return this.error ? Promise.reject(this.error) : value;
    };
    const get = <T>(kind: Resource<T>, ref: { name: string }) =>
      read(kind, this.objects.get(`${kind.kind} ${idOf(ref)}`) as KubeObject<T> | undefined);
    return {
      kube: { get, create: write, replace: write, patch: write, delete: write },
      record: write,
      dryRun: false,
      wrote() {},
      schemaOf: (kind) => schemaOf(context, kind),
      // A new address leads to a write, and so to a pass that does ask.
      occupants: async () => NOBODY,
      slices: (ref) => read(SLICES, this.slices.get(idOf(ref)) ?? []),
    };
  }
}

/** With the roots that earlier parts have counted. */
type Cursor = Position & { objects: number; failing: number };

export async function sweep<Facts>(api: Api<Facts>, fleet: FleetContext, cursor: string | undefined) {
  const { config } = fleet;
  const at: Cursor = cursor ? JSON.parse(cursor) : { ...START, objects: 0, failing: 0 };
  const [settings, store] = [api.settingsOf(config), new Store<Facts>(fleet, api.partition)];
  const membership = membershipOf(config, api.name);
  const isNewPart = at.service === "";
  const { part } = stepAt(at, membership.served, new Map(), []);
  const health = await probeAll(api, fleet, store, isNewPart ? part : []);
  const records = await store.loadAll();
  const unconverted = (await api.migration?.sweep(fleet, new Set(records.keys()))) ?? [];
  const sources = new Map([...records].map(([id, loaded]) => [id, api.sourcesOf(loaded?.record.facts, config)]));
  const { listed, services, tooWide, next } = stepAt(at, membership.served, sources, api.sourcesOf(undefined, config));
  const { snapshots, roots } = await listAll(api, fleet, health, listed, services);

  const marked = [...snapshots.values()].map((snapshot) => [...snapshot.marked.keys()]);
  const found = union(
    ...marked,
    roots.map(({ object }) => idOf(object.metadata)),
  );
  const ids = union(services, isNewPart ? found.filter((id) => !records.has(id)) : []);
  const stale = new Set([...unconverted, ...tooWide]);
  const behind = new Set<string>();
  for (const id of ids.filter((id) => !stale.has(id))) {
    const visited = new Set<string>();
    const write = async () => {
      stale.add(id);
      throw new Error("a sweep writes nothing");
    };
    const access = (name: string) =>
      (snapshots.get(name) ?? new Snapshot()).access(fleet.in(name), write, ({ kind }) =>
        visited.add(`${name} ${kind}`),
      );
    const pass = new Pass(refOf(id), {
      config,
      settings,
      membership,
      only: listed,
      health,
      record: records.get(id)?.record,
      access,
      save: write,
    });
    await api.reconcile(pass).catch(() => stale.add(id));
    const isMissed = pass.failures.some(({ is }) => is === "late" || is === "unreachable");
    if (isMissed || outcomeOf(pass.failures).is !== "done") stale.add(id);
    // No record leads to these, as after the loss of the table, so only a pass that is sent there finds them.
    for (const [cluster, { marked }] of snapshots) {
      const isStray = [...(marked.get(id) ?? [])].some(({ kind }) => !visited.has(`${cluster} ${kind}`));
      if (!isStray || pass.involved.has(cluster)) continue;
      await store.addToBacklog(cluster, pass.ref);
      behind.add(cluster);
    }
  }
  await fleet.enqueue([...[...stale].map((id) => serviceKey(api.root, refOf(id))), ...[...behind].map(memberKey)]);
  // Reading every pod of every consumer would not fit into this invocation.
  const hasCopies = (name: string) =>
    [...(snapshots.get(name)?.marked.values() ?? [])].some((kinds) => kinds.has(SLICES));
  const own = isNewPart ? part : [];
  const audited = membership.members.filter((name) => own.includes(name) && hasCopies(name));
  if (!settings.dryRun) await fleet.enqueue(audited.map(addressesKey));

  const counted = roots.filter(({ cluster }) => own.includes(cluster));
  const objects = at.objects + counted.length;
  const failing = at.failing + counted.filter(({ object }) => api.isFailing(object)).length;
  if (next) return { cursor: JSON.stringify({ ...next, objects, failing } satisfies Cursor) };
  const owed = [...records.values()].flatMap((loaded) => loaded?.record.owed ?? []).length;
  if (objects > 0) observe(api.metrics.objects, objects);
  if (failing > 0) observe(api.metrics.failing, failing);
  if (owed > 0) observe(api.metrics.cleanupsPending, owed);
  reportHealth(api, fleet, health);
  return undefined;
}

/** Also makes sure that each one's key is due when it should be, and forgets clusters that have left. */
async function probeAll<Facts>(api: Api<Facts>, fleet: FleetContext, store: Store<Facts>, names: string[]) {
  const { config, log, table } = fleet;
  const settings = api.settingsOf(config);
  const probeOne = (cluster: string) =>
    probe(api, cluster, fleet).catch((error) => log.warn("could not probe", { cluster, error: messageOf(error) }));
  await pMap(names, probeOne, { concurrency: PROBES_AT_ONCE });
  const [health, backlog] = await Promise.all([store.health(), store.backlog()]);

  const schedule = (name: string) => {
    const known = health.get(name);
    const isBehind = known?.probe === "answering" && backlog.some(({ cluster }) => cluster === name);
    const delay = isBehind ? 0 : known && nextProbeDelay(known, clock.now(), settings);
    return delay === undefined ? undefined : fleet.enqueue([memberKey(name)], Math.ceil(delay));
  };
  await Promise.all(names.map(schedule));
  // Another function may know of a cluster that has only just joined.
  const latest = await fleet.latestConfig();
  const [inFleet, served] = [latest.clusters.map(({ name }) => name), membershipOf(latest, api.name).served];
  const hasLeft = (name: string) => !served.includes(name) || health.get(name)?.state === "disconnected";
  const obsolete = [
    ...[...health.values()].filter(({ sk }) => !inFleet.includes(sk)),
    ...backlog.filter(({ cluster }) => hasLeft(cluster)),
  ];
  for (const item of obsolete) await table.tryWrite(remove(item));
  // Lists take long anyway, so a slow member is swept like any other.
  return new Map([...health].map(([name, each]) => [name, { ...each, slowUntil: undefined }]));
}

function reportHealth<Facts>({ name, metrics }: Api<Facts>, { config, log }: FleetContext, health: FleetHealth): void {
  const members = membersOf(config, name);
  const states = members.flatMap((cluster) => (health.has(cluster) ? { cluster, ...health.get(cluster) } : []));
  const expired = states.filter(({ expired }) => expired).length;
  observe(metrics.membersReady, states.filter(({ state }) => state === "ready").length);
  for (const { cluster, state, removed } of states) {
    if (state !== "ready" && !removed) observe(metrics.memberNotReady, 1, { Cluster: cluster });
  }
  if (expired > 0) observe(metrics.membersExpired, expired);
  const pairs = overlappingRanges(config, members);
  if (pairs.length > 0) log.warn("members' pod ranges overlap", { pairs: pairs.slice(0, 20) });
}

/** Keeps only what concerns a Service that is shared, has a record, or has left our marks behind. */
async function listAll<Facts>(
  api: Api<Facts>,
  fleet: FleetContext,
  health: FleetHealth,
  listed: ReadonlySet<string>,
  recorded: string[],
) {
  const { config } = fleet;
  const reachable = fleet.clusters.filter(
    ({ name }) => listed.has(name) && (health.get(name)?.probe ?? "answering") === "answering",
  );
  const snapshots = new Map(reachable.map(({ name }) => [name, new Snapshot()]));
  const inEach = (
    timeoutMs: number,
    list: (context: Context, snapshot: Snapshot, kinds: Resource[]) => Promise<void>,
  ) =>
    Promise.all(
      [...snapshots].map(([name, snapshot]) =>
        snapshot.fill(timeoutMs, () => list(fleet.in(name), snapshot, api.kindsIn(name, config))),
      ),
    );

  const roots: { cluster: string; object: KubeObject }[] = [];
  await inEach(LISTS_MS.roots, async ({ kube, cluster }, snapshot, kinds) => {
    for (const object of kinds.includes(api.root) ? await kube.listIfServed(api.root) : []) {
      roots.push({ cluster: cluster.name, object });
      snapshot.add(api.root, object);
    }
  });

  const shared = new Set([...recorded, ...roots.map(({ object }) => idOf(object.metadata))]);
  // Every consumer has the same endpoints, and memory holds them once.
  const interned = new Map<string, Slice["endpoints"]>();
  await inEach(LISTS_MS.rest, async ({ kube, cluster }, snapshot, kinds) => {
    const matters = (
      kind: Resource,
      { metadata: { namespace } }: KubeObject,
      name: string,
      markedFor: string | undefined,
    ) => {
      if (markedFor) getOrCreate(snapshot.marked, idOf({ namespace, name: markedFor }), () => new Set()).add(kind);
      return markedFor || !namespace || shared.has(idOf({ namespace, name }));
    };
    const scanKind = (kind: Resource) =>
      kube
        .scan(kind, {}, (object) => {
          const markedFor = api.markedFor(kind, object, cluster.name, config);
          if (matters(kind, object, object.metadata.name, markedFor)) snapshot.add(kind, object);
        })
        .catch(async (error: unknown) => {
          if (!(await kube.isNotServed(kind, error))) throw error;
        });
    const scanSlices = kube.scan(SLICES, { labelSelector: SERVICE_NAME }, (slice) => {
      const { managedFields, ...metadata } = slice.metadata;
      const name = metadata.labels?.[SERVICE_NAME] ?? "";
      const isOurs = isSealed(metadata) && api.slices.isCopy(metadata);
      if (!matters(SLICES, slice, name, isOurs ? api.slices.serviceOf(metadata) : undefined)) return;
      const endpoints = getOrCreate(interned, digest(slice.endpoints ?? [], 32), () => slice.endpoints);
      getOrCreate(snapshot.slices, idOf({ ...metadata, name }), () => []).push({ ...slice, metadata, endpoints });
    });
    await Promise.all([scanSlices, ...kinds.filter((kind) => kind !== api.root).map(scanKind)]);
  });
  return { snapshots, roots };
}
