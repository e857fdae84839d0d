// What a consumer's copies of the providers' EndpointSlices should be. All of this is pure.
import { digest } from "../../shared/sdk.ts";
import { json, type ServiceRef, type Slice } from "./api.ts";
import { hasMarks, type Marks } from "./metadata.ts";

export const SERVICE_NAME = "kubernetes.io/service-name";
export const MANAGED_BY = "endpointslice.kubernetes.io/managed-by";
export const SOURCE_CLUSTER = "multicluster.kubernetes.io/source-cluster";
export const KARMADA_DISPATCHER = "endpointslice-dispatch-controller.karmada.io";
const KARMADA_IMPORTER = "endpointslice-controller.karmada.io";
const HEADLESS = "service.kubernetes.io/headless";
/** On a copy: a digest of what we wrote. */
const SEAL = "outboard.dev/digest";

const MAX_NAME = 253;
const HASH_LENGTH = 10;

/** How one API names and marks its copies. */
export interface SliceMarks {
  prefix: string;
  of(service: string, provider: string): Marks;
  /** Whether we may update and delete this slice. */
  isCopy(metadata: Marks): boolean;
  serviceOf(metadata: Marks): string | undefined;
  providerOf(metadata: Marks): string | undefined;
}

type Endpoint = NonNullable<Slice["endpoints"]>[number];

/** The part of a slice that travels between clusters. */
export interface Content {
  addressType: string;
  ports: NonNullable<Slice["ports"]>;
  endpoints: Endpoint[];
  headless: boolean;
}

export interface Source {
  provider: string;
  name: string;
  content: Content;
  /** A copy that somebody has edited, while its provider cannot be asked. It is neither changed nor passed on. */
  isUnverified?: boolean;
}

/** The API server writes fields in a fixed order, so equal contents have equal digests. */
export function contentOf({ metadata, addressType, ports, endpoints }: Slice): Content {
  const headless = metadata.labels?.[HEADLESS] !== undefined;
  return { addressType, ports: ports ?? [], endpoints: endpoints ?? [], headless };
}

export const isSealed = ({ annotations }: Marks) => annotations?.[SEAL] !== undefined;

/** Whether the slice holds its own cluster's endpoints. Copying any other would echo endpoints for ever. */
export function isSource(metadata: Marks): boolean {
  const { [MANAGED_BY]: manager, [SOURCE_CLUSTER]: from } = metadata.labels ?? {};
  return manager !== KARMADA_DISPATCHER && manager !== KARMADA_IMPORTER && !from && !isSealed(metadata);
}

export function sourcesIn(provider: string, slices: readonly Slice[]): Source[] {
  const own = slices.filter(({ metadata }) => isSource(metadata));
  return own.map((slice) => ({ provider, name: slice.metadata.name, content: contentOf(slice) }));
}

export const sealOf = (service: string, { provider, content }: Pick<Source, "provider" | "content">) =>
  digest([service, provider, digest(content)]);

/** The copy's seal, if it is still as we wrote it. */
export function intactSeal(marks: SliceMarks, copy: Slice): string | undefined {
  const [service = "", provider = ""] = [marks.serviceOf(copy.metadata), marks.providerOf(copy.metadata)];
  const seal = sealOf(service, { provider, content: contentOf(copy) });
  const isIntact = copy.metadata.annotations?.[SEAL] === seal && hasMarks(copy.metadata, marks.of(service, provider));
  return isIntact ? seal : undefined;
}

/** The names that a copy may have, best first. The hashed one is for when the plain one is too long, or taken. */
export function copyNames({ prefix }: SliceMarks, { provider, name }: Pick<Source, "provider" | "name">): string[] {
  const plain = `${prefix}${provider}-${name}`;
  const stem = plain.slice(0, MAX_NAME - HASH_LENGTH - 1).replace(/[.-]+$/, "");
  const hashed = `${stem}-${digest([provider, name], HASH_LENGTH)}`;
  return plain.length > MAX_NAME ? [hashed] : [plain, hashed];
}

/** The name of a source that would have this copy. It is the real one, unless that was cut. */
export function sourceName(marks: SliceMarks, provider: string, copy: string): string {
  const plain = copy.slice(`${marks.prefix}${provider}-`.length);
  const unhashed = plain.slice(0, -HASH_LENGTH - 1);
  return copyNames(marks, { provider, name: unhashed }).includes(copy) ? unhashed : plain;
}

/** What these copies tell of a provider that cannot be read. */
export function recalled(marks: SliceMarks, provider: string, copies: readonly Slice[]): Source[] {
  return copies
    .filter(({ metadata }) => marks.providerOf(metadata) === provider)
    .map((copy) => ({
      provider,
      name: sourceName(marks, provider, copy.metadata.name),
      content: contentOf(copy),
      ...(!intactSeal(marks, copy) && { isUnverified: true }),
    }));
}

export interface Routing {
  preferLocal: boolean;
  keepTopology: boolean;
  /** What the consumer's proxy needs a hint for, on every endpoint. */
  hints: "zones" | "nodes" | undefined;
}

export function hintsFor(trafficDistribution: string | undefined): Routing["hints"] {
  return trafficDistribution ? (trafficDistribution === "PreferSameNode" ? "nodes" : "zones") : undefined;
}

export const isReady = ({ conditions }: Endpoint) => conditions?.ready !== false;

/** The sources as that consumer should have them. `local` is what it has of its own. */
export function routed(consumer: string, sources: Source[], local: readonly Source[], routing: Routing): Source[] {
  const serving = routing.preferLocal ? local.filter(({ content }) => content.endpoints.some(isReady)) : [];
  return sources.flatMap((source) => {
    const { provider, content } = source;
    const isRemote = provider !== consumer;
    // A family or a port that the consumer does not serve itself would have no endpoint at all.
    const alike = isRemote ? serving.filter((own) => own.content.addressType === content.addressType) : [];
    const ports = content.ports.filter(
      (port) => !alike.some((own) => own.content.ports.some(({ name }) => name === port.name)),
    );
    if (alike.length > 0 && ports.length === 0) return [];
    const elsewhere = isRemote && !routing.keepTopology ? `remote-${provider}` : undefined;
    const endpoints = content.endpoints.map((endpoint) => placed(endpoint, elsewhere, routing.hints));
    return [{ ...source, content: { ...content, ports, endpoints } }];
  });
}

/**
 * A consumer's proxy would take another cluster's node names and zones for its own, and it ignores all hints if one
 * endpoint has none. So an endpoint from `elsewhere` is hinted for a zone and a node that do not exist.
 */
function placed(endpoint: Endpoint, elsewhere: string | undefined, needed: Routing["hints"]): Endpoint {
  // The v1 API ignores writes to deprecatedTopology, so a copy could never match a source that has it.
  const { deprecatedTopology, ...whole } = endpoint;
  const { nodeName, hints, ...portable } = whole;
  if (!needed) return elsewhere ? portable : whole;
  const given = elsewhere ? undefined : hints;
  const hint = (name: string | undefined) => [{ name: elsewhere ?? name ?? "unknown" }];
  const forZones = given?.forZones ?? hint(endpoint.zone);
  const forNodes = given?.forNodes ?? (needed === "nodes" ? hint(nodeName) : undefined);
  return { ...(elsewhere ? portable : whole), hints: { forZones, forNodes } };
}

/** What a source and its copy have in common, wherever the copy is. */
export function fingerprint({ addressType, ports, endpoints }: Content): string {
  const portable = endpoints.map((endpoint) => placed(endpoint, "anywhere", undefined));
  return digest([addressType, ports.map(({ port }) => port), portable]);
}

/** Pairs each source with its copy, if it has one, and gives the copies that are left over. */
export function paired(marks: SliceMarks, sources: readonly Source[], copies: readonly Slice[]) {
  const spare = new Map(copies.map((copy) => [copy.metadata.name, copy]));
  function take(source: Source, fits: (copy: Slice) => boolean): Slice | undefined {
    const candidates = copyNames(marks, source).map((name) => spare.get(name));
    const copy = candidates.find((candidate) => candidate && fits(candidate));
    if (copy) spare.delete(copy.metadata.name);
    return copy;
  }
  const own = sources.map((source) => take(source, ({ metadata }) => marks.providerOf(metadata) === source.provider));
  // A copy whose provider was edited is known by its name, once every source has had its own.
  const pairs = sources.map((source, i) => ({ source, copy: own[i] ?? take(source, () => true) }));
  return { pairs, spare: [...spare.values()] };
}

/** Labels and annotations that others put on the copy are kept. */
export function copyBody(marks: SliceMarks, ref: ServiceRef, name: string, source: Source, existing?: Slice) {
  const { headless, ...fields } = source.content;
  const ours = marks.of(ref.name, source.provider);
  const labels = { ...existing?.metadata.labels, ...ours.labels, [HEADLESS]: headless ? "" : undefined };
  const annotations = { ...existing?.metadata.annotations, ...ours.annotations, [SEAL]: sealOf(ref.name, source) };
  const metadata = { ...existing?.metadata, namespace: ref.namespace, name, labels, annotations };
  return json({ ...existing, metadata, ...fields });
}
