// One pass over an exported Service: from every member's export to every member's import and slices, and back.
import { isDefined } from "../../shared/collections.ts";
import { NAMESPACES } from "../../shared/sdk.ts";
import {
  collect,
  dispatch,
  hintsFor,
  isPending,
  type Member,
  namespaceRefusal,
  type Pass,
  Refused,
  routed,
  SERVICES,
  type Slice,
  type Source,
  sourcesIn,
  trafficWarnings,
  union,
} from "../service-sharing/public.ts";
import { applyImport, type Imported, obstacleIn, oursOf, removeImport } from "./import.ts";
import { adapted, type Export, exportBehind, exportFrom, exposed, type Merged, merge } from "./merge.ts";
import {
  derivedName,
  EVENT_SOURCE,
  SERVICE_EXPORTS,
  SERVICE_IMPORTS,
  type ServiceExport,
  SLICE_MARKS,
} from "./resources.ts";
import { conditionsOf, readiness, validity, verdict } from "./status.ts";

interface Observed extends Imported {
  namespace: "active" | "terminating" | "absent";
  own?: { object: ServiceExport; valid: ReturnType<typeof validity>; exported: Export | undefined } | undefined;
  sources: Source[];
  copies: Slice[];
}

const NOTHING: Observed = {
  namespace: "absent",
  serviceImport: undefined,
  derived: undefined,
  sources: [],
  copies: [],
};

export async function reconcile(pass: Pass<Export[]>): Promise<void> {
  const { config, settings } = pass.env;
  const refusal = namespaceRefusal(pass.ref.namespace, settings);
  const reads = union(pass.members, [...pass.involved]).map(
    (name) => [name, pass.start(name, "collect", (member) => read(member, pass.involved.has(name)))] as const,
  );
  await pass.wait();
  const observed = new Map(reads.flatMap(([name, { value }]) => (value ? [[name, value] as const] : [])));

  const merged = refusal ? undefined : merge(pass.members.flatMap((name) => exportIn(pass, name, observed) ?? []));
  const exporters = merged?.exports.map(({ cluster }) => cluster) ?? [];
  const prefer = merged?.exports.map((each) => each.prefer).filter(isDefined) ?? [];
  const routing = {
    preferLocal: prefer.includes("local"),
    keepTopology: settings.keepTopology,
    hints: hintsFor(merged?.properties.trafficDistribution),
  };
  const own = (name: string) => merged && observed.get(name)?.sources.map((source) => adapted(source, merged));
  const providers = new Map(exporters.map((name) => [name, own(name)]));
  const everyCopy = [...observed.values()].flatMap(({ copies }) => copies);
  const sourcesFor = collect(pass, SLICE_MARKS, providers, everyCopy, routing.preferLocal);

  const writes = [...observed].map(([name, found]) => {
    const wanted = pass.members.includes(name) && found.namespace === "active" ? merged : undefined;
    const obstacle = wanted && obstacleIn(pass.member(name), found);
    const all = wanted && !obstacle ? sourcesFor(found.copies).map((source) => exposed(source, wanted)) : [];
    const local = all.filter(({ provider }) => provider === name);
    const sources = routed(name, all, local, routing);
    // Nothing of ours is fought over in a cluster that is being cleaned.
    if (!wanted) pass.member(name).holds = [];
    const applied = pass.start(name, "service", (member) => apply(member, wanted, found, obstacle));
    pass.start(name, "slices", (member) => dispatch(pass, member, SLICE_MARKS, sources, found.copies));
    return { name, wanted, applied, remote: sources.filter(({ provider }) => provider !== name) };
  });
  await pass.wait();

  const unread = pass.members.filter((name) => !observed.has(name));
  const importers = writes.flatMap(({ name, wanted }) => (wanted ? name : []));
  const active = merged
    ? union(
        exporters,
        importers,
        unread.filter((name) => pass.involved.has(name)),
      )
    : [];
  // A member that is down may well not have the namespace, so it counts only if it has taken part before.
  const refusing = pass.failures.filter(({ is }) => is === "failed" || is === "held").map(({ cluster }) => cluster);
  const concerned = union(active, refusing).filter((name) => pass.members.includes(name));
  const causes = [
    ...pass.causes(concerned, ["collect", "service", "slices"], exporters),
    ...pass.members.flatMap((name) =>
      observed.get(name)?.namespace === "terminating"
        ? `cluster ${name}: its namespace ${pass.ref.namespace} is terminating`
        : [],
    ),
  ];
  const isRefused = concerned.some((name) => refusing.includes(name));
  const ready = readiness(union(causes), isRefused, !pass.failures.some(isPending));
  const warnings = trafficWarnings(EVENT_SOURCE, config, {
    clusters: active,
    sources: [...providers.values()].filter(isDefined).flat(),
    consumers: new Map(writes.map(({ name, applied, remote }) => [name, { families: applied.value, remote }])),
    sharesHostnames: false,
    internalTrafficPolicy:
      merged?.properties.type === "Headless" ? undefined : merged?.properties.internalTrafficPolicy,
    prefer: prefer.find((value) => value !== "local"),
  });

  const reports = [...observed].flatMap(([name, { own }]) => {
    if (!own) return [];
    const { object, valid } = own;
    const excluded = pass.members.includes(name) ? refusal : `the cluster ${name} is not among Outboard's members`;
    const cause = excluded ?? (own.exported ? undefined : valid.message);
    const reason = !excluded && valid.reason === "NoService" ? "Pending" : "Failed";
    const conditions = cause
      ? conditionsOf(object, valid, verdict(false, reason, cause), undefined)
      : conditionsOf(object, valid, ready, merged);
    return [{ name, object, conditions, events: cause ? [] : pass.newWarnings(object.metadata.uid, warnings) }];
  });
  await pass.save(merged?.exports ?? [], active, false);
  for (const { name, object, conditions, events } of reports) {
    pass.start(name, "service", async (member) => {
      await member.record(SERVICE_EXPORTS, object, events);
      await member.setStatus(SERVICE_EXPORTS, object, { conditions });
    });
  }
  await pass.wait();
}

/** Most members of a large fleet do not have the namespace, so that is asked first, unless the member is known to. */
async function read(member: Member, isInvolved: boolean): Promise<Observed> {
  const namespace = member.get(NAMESPACES, member.ref.namespace);
  if (!isInvolved && !(await namespace)) return NOTHING;
  const derived = derivedName(member.ref.name);
  const [{ metadata } = {}, object, service, serviceImport, derivedService, own, imported] = await Promise.all([
    namespace,
    member.get(SERVICE_EXPORTS),
    member.get(SERVICES),
    member.get(SERVICE_IMPORTS),
    member.get(SERVICES, derived),
    member.slices(),
    member.slices(derived),
  ]);
  if (!metadata) return NOTHING;
  const valid = validity(service, member.name);
  const isLive = object && !object.metadata.deletionTimestamp;
  const exported = isLive && service && valid.status === "True" ? exportFrom(member.name, object, service) : undefined;
  return {
    namespace: metadata.deletionTimestamp ? "terminating" : "active",
    own: isLive ? { object, valid, exported } : undefined,
    serviceImport,
    derived: derivedService,
    sources: sourcesIn(member.name, own),
    copies: imported.filter(({ metadata }) => SLICE_MARKS.isCopy(metadata)),
  };
}

/** The export of a member that cannot be read stands as it was last seen. */
function exportIn(pass: Pass<Export[]>, name: string, observed: ReadonlyMap<string, Observed>): Export | undefined {
  if (observed.has(name)) return observed.get(name)?.own?.exported;
  if (pass.env.record) return pass.env.record.facts.find(({ cluster }) => cluster === name);
  const imports = [...observed].flatMap(([other, found]) => oursOf(pass.member(other), found).serviceImport ?? []);
  return imports.map((each) => exportBehind(name, each)).find(isDefined);
}

async function apply(member: Member, wanted: Merged | undefined, found: Imported, obstacle: string | undefined) {
  if (wanted && !obstacle) return applyImport(member, wanted, found);
  await removeImport(member, found);
  if (obstacle) throw new Refused(obstacle);
  return undefined;
}
