// What a consumer's copies of the providers' slices should be.
import { digest } from "../../shared/sdk.ts";
import type { CollectedSlice } from "./collected.ts";
import { ANNOTATIONS, DISPATCHER, LABELS } from "./marks.ts";
import type { ServiceRef, Slice } from "./resources.ts";
import { type Content, isIntact, seal } from "./slice-content.ts";

const MAX_NAME = 253;
const HASH_LENGTH = 10;

export interface Source extends CollectedSlice {
  provider: string;
}

/** The names that a copy may have, best first. The hashed one is for when the plain one is too long, or taken. */
export function copyNames({ provider, name }: Pick<Source, "provider" | "name">): string[] {
  const plain = `${provider}-${name}`;
  const stem = plain.slice(0, MAX_NAME - HASH_LENGTH - 1).replace(/[.-]+$/, "");
  const hashed = `${stem}-${digest([provider, name], HASH_LENGTH)}`;
  return plain.length > MAX_NAME ? [hashed] : [plain, hashed];
}

export const providerOf = ({ metadata }: Slice) => metadata.annotations?.[ANNOTATIONS.provider];

export interface SliceWrite {
  source: Source;
  read: () => Content;
  existing: Slice | undefined;
}

/** `sources` has each provider's slices, or undefined if they are not known: then its copies stay as they are. */
export function sliceSteps(
  service: string,
  sources: ReadonlyMap<string, CollectedSlice[] | undefined>,
  copies: readonly Slice[],
): { writes: SliceWrite[]; deletes: Slice[] } {
  const isUnknown = (provider = "") => sources.has(provider) && !sources.get(provider);
  const spare = new Map(
    copies.filter((copy) => !isUnknown(providerOf(copy))).map((copy) => [copy.metadata.name, copy]),
  );
  function take(source: Source, fits: (copy: Slice) => boolean): Slice | undefined {
    const candidates = copyNames(source).map((name) => spare.get(name));
    const copy = candidates.find((candidate) => candidate && fits(candidate));
    if (copy) spare.delete(copy.metadata.name);
    return copy;
  }

  const wanted = [...sources].flatMap(([provider, slices = []]) => slices.map((slice) => ({ ...slice, provider })));
  const own = wanted.map((source) => take(source, (copy) => providerOf(copy) === source.provider));
  const writes = wanted.flatMap((source, i) => {
    // A copy whose provider was edited is known by its name, once every source has had its own.
    const existing = own[i] ?? take(source, () => true);
    const sealed =
      existing?.metadata.annotations?.[ANNOTATIONS.digest] === seal(service, source.provider, source.digest);
    return !source.read || (existing && sealed && isIntact(existing)) ? [] : [{ source, read: source.read, existing }];
  });
  return { writes, deletes: [...spare.values()] };
}

/** Labels and annotations that others put on the copy are kept. */
export function copyBody(ref: ServiceRef, name: string, source: Source, content: Content, existing?: Slice) {
  const { headless, ...fields } = content;
  const labels = {
    ...existing?.metadata.labels,
    [LABELS.serviceName]: ref.name,
    [LABELS.managedBy]: DISPATCHER,
    [LABELS.managed]: "true",
    [LABELS.headless]: headless ? "" : undefined,
  };
  const annotations = {
    ...existing?.metadata.annotations,
    [ANNOTATIONS.provider]: source.provider,
    [ANNOTATIONS.digest]: seal(ref.name, source.provider, source.digest),
  };
  return { metadata: { ...existing?.metadata, namespace: ref.namespace, name, labels, annotations }, ...fields };
}
