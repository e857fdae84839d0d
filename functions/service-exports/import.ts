// Keeps one member's ServiceImport, and the derived Service that gives it an address.

import { withCondition } from "../../shared/kube/conditions.ts";
import { hasCode, type NewCondition } from "../../shared/sdk.ts";
import {
  type Member,
  ORIGIN,
  originMark,
  overlay,
  Refused,
  SERVICES,
  type Service,
  type ServiceRef,
} from "../service-sharing/public.ts";
import { type Merged, nameInService, type Properties } from "./merge.ts";
import {
  derivedName,
  IMPORT_NAME,
  type ImportSpec,
  isImported,
  KEY_LISTS,
  SERVICE_IMPORTS,
  type ServiceImport,
  type ServiceSpec,
} from "./resources.ts";

const NOT_SUPPORTED = "IPFamilyNotSupported";
/** On an import: the IP families that its cluster has refused. An older CRD would drop the condition that says so. */
const REFUSED_FAMILIES = "outboard.dev/unsupported-ip-families";

export interface Imported {
  serviceImport: ServiceImport | undefined;
  derived: Service | undefined;
}

/** What of those two is ours to change or delete. */
export function oursOf(member: Member, { serviceImport, derived }: Imported): Imported {
  const isOurs =
    serviceImport && (isImported(serviceImport, member.name) || serviceImport.metadata.uid === member.createdUid);
  const isOwned = isOurs && derived?.metadata.ownerReferences?.some(({ uid }) => uid === serviceImport.metadata.uid);
  return {
    serviceImport: isOurs ? serviceImport : undefined,
    derived: derived && (isOwned || isImported(derived, member.name)) ? derived : undefined,
  };
}

/** Says why the member cannot have the import, if somebody else's object is in the way. */
export function obstacleIn(member: Member, found: Imported): string | undefined {
  const ours = oursOf(member, found);
  if (found.serviceImport !== ours.serviceImport) return "it has a ServiceImport of that name that someone else made";
  return found.derived === ours.derived ? undefined : `it has a Service ${found.derived?.metadata.name} of its own`;
}

export async function removeImport(member: Member, found: Imported): Promise<undefined> {
  const { serviceImport, derived } = oursOf(member, found);
  // The import goes last, since it may be the only proof that the Service is ours.
  if (derived) await member.delete(SERVICES, derived);
  if (serviceImport) await member.delete(SERVICE_IMPORTS, serviceImport);
  member.createdUid = undefined;
}

/** Gives the IP families in which the member can reach the Service. */
export async function applyImport(member: Member, { properties, exports }: Merged, found: Imported) {
  if (found.serviceImport?.metadata.deletionTimestamp || found.derived?.metadata.deletionTimestamp) {
    throw new Refused("its ServiceImport or derived Service is being deleted");
  }
  const put = async (existing: ServiceImport | undefined, derived: Service | typeof NOT_SUPPORTED | undefined) => {
    const body = importBody(member, properties, existing, derived);
    const intent = [properties, derived === NOT_SUPPORTED ? derived : derived?.metadata.uid];
    return member.put(SERVICE_IMPORTS, await withAllowedAddresses(member, body), existing, intent);
  };
  // The Service needs the import as its owner, and the import then needs the Service's addresses.
  const owner = found.serviceImport ?? (await put(undefined, undefined));
  if (!owner) return undefined;
  if (owner.metadata.resourceVersion) member.createdUid = owner.metadata.uid;

  const setStatus = (serviceImport: ServiceImport, ready: Omit<NewCondition, "type">) =>
    member.setStatus(SERVICE_IMPORTS, serviceImport, {
      clusters: exports.map(({ cluster }) => ({ cluster })).sort((a, b) => (a.cluster < b.cluster ? -1 : 1)),
      conditions: withCondition(
        serviceImport.status?.conditions,
        { type: "Ready", ...ready },
        serviceImport.metadata.generation,
      ),
    });
  const pending = { status: "False", reason: "Pending", message: "Its derived Service is not in order yet" } as const;
  const derived = await applyDerived(member, properties, owner, found.derived).catch(async (error: unknown) => {
    if (hasCode(error, 400, 403, 422)) await setStatus(owner, pending);
    throw error;
  });
  const serviceImport = (await put(owner, derived)) ?? owner;
  if (derived === NOT_SUPPORTED) {
    const message = `This cluster has no Service range for ${properties.ipFamilies}; once it has, delete this object`;
    await setStatus(serviceImport, { status: "False", reason: NOT_SUPPORTED, message });
    return [];
  }
  const message = `The Service ${derivedName(member.ref.name)} carries its traffic`;
  await setStatus(serviceImport, derived ? { status: "True", reason: "Ready", message } : pending);
  return derived?.spec?.ipFamilies;
}

function importBody(
  { ref, name }: Member,
  properties: Properties,
  existing: ServiceImport | undefined,
  derived: Service | typeof NOT_SUPPORTED | undefined,
) {
  const { labels, annotations, ...spec } = properties;
  const marks = overlay(existing?.metadata, { labels, annotations }, KEY_LISTS, originMark("imported", name, ref));
  const refused = { [REFUSED_FAMILIES]: derived === NOT_SUPPORTED ? spec.ipFamilies?.join() : undefined };
  const metadata = { ...existing?.metadata, ...ref, ...marks, annotations: { ...marks.annotations, ...refused } };
  const given = spec.type === "ClusterSetIP" && derived !== NOT_SUPPORTED ? derived?.spec : undefined;
  const whole: ImportSpec = { ...spec, ...(given && { ips: given.clusterIPs, ipFamilies: given.ipFamilies }) };
  return { ...existing, metadata, spec: whole };
}

/** The first CRDs of this API refuse a second address. */
async function withAllowedAddresses(member: Member, body: ReturnType<typeof importBody>) {
  const { ips = [], ipFamilies } = body.spec;
  if (ips.length < 2) return body;
  const most = (await member.schemaOf(SERVICE_IMPORTS))?.properties?.spec?.properties?.ips?.maxItems;
  return { ...body, spec: { ...body.spec, ips: ips.slice(0, most), ipFamilies: ipFamilies?.slice(0, most) } };
}

/** Only the API server knows which families its cluster has, so each is tried in turn. */
async function applyDerived(member: Member, properties: Properties, owner: ServiceImport, found: Service | undefined) {
  const { type, ipFamilies = [] } = properties;
  const isHeadless = type === "Headless";
  const put = (existing: Service | undefined, family?: string) =>
    member.put(SERVICES, derivedBody(member.name, member.ref, properties, owner, existing, family), existing, [
      properties,
      owner.metadata.uid,
    ]);
  if (found) {
    const { clusterIP, ipFamilies: [family = ""] = [] } = found.spec ?? {};
    const fits = isHeadless ? clusterIP === "None" : clusterIP !== "None" && ipFamilies.includes(family);
    if (fits) return put(found);
    await member.delete(SERVICES, found);
  }
  if (isHeadless || ipFamilies.length === 0) return put(undefined);
  // Otherwise each change of an endpoint would cost a refused call.
  const refused = owner.metadata.annotations?.[REFUSED_FAMILIES]?.split(",") ?? [];
  for (const family of ipFamilies.filter((family) => !refused.includes(family))) {
    try {
      return await put(undefined, family);
    } catch (error) {
      const causes = hasCode(error, 422) ? error.status?.details?.causes : undefined;
      if (!causes?.some(({ field }) => field?.startsWith("spec.ipFamilies"))) throw error;
    }
  }
  return NOT_SUPPORTED;
}

/** It has no selector, so its only endpoints are the imported ones. */
function derivedBody(
  cluster: string,
  ref: ServiceRef,
  properties: Properties,
  owner: ServiceImport,
  existing: Service | undefined,
  family: string | undefined,
) {
  const { type, ports, ipFamilies = [], sessionAffinity, sessionAffinityConfig, trafficDistribution } = properties;
  const place = { namespace: ref.namespace, name: derivedName(ref.name) };
  const { apiVersion, kind } = SERVICE_IMPORTS;
  const metadata = {
    ...existing?.metadata,
    ...place,
    labels: { ...existing?.metadata.labels, [IMPORT_NAME]: ref.name },
    annotations: { ...existing?.metadata.annotations, [ORIGIN]: originMark("imported", cluster, place) },
    ownerReferences: [{ apiVersion, kind, name: ref.name, uid: owner.metadata.uid, controller: true }],
  };
  const current = existing?.spec;
  const addresses: ServiceSpec = {
    ipFamilyPolicy: ipFamilies.length > 1 ? "PreferDualStack" : "SingleStack",
    ipFamilies: family ? [family] : current?.ipFamilies?.slice(0, ipFamilies.length),
    clusterIPs: current?.clusterIPs?.slice(0, ipFamilies.length),
  };
  const spec: ServiceSpec = {
    ...current,
    ...(type === "Headless" ? { clusterIP: "None" } : addresses),
    ...{ type: "ClusterIP", selector: undefined, sessionAffinity, sessionAffinityConfig, trafficDistribution },
    internalTrafficPolicy: properties.internalTrafficPolicy ?? "Cluster",
    ports:
      ports.length > 0
        ? ports.map((port) => ({ ...port, name: nameInService(port, ports), targetPort: port.port }))
        : undefined,
  };
  return { ...existing, metadata, spec };
}
