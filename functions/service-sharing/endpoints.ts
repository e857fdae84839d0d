// Takes endpoints from the providers to the consumers.
import pMap from "p-map";
import { isAlreadyExists } from "../../shared/kube/errors.ts";
import { KubeError } from "../../shared/sdk.ts";
import { some } from "../../shared/text.ts";
import { SLICES, type Slice, union } from "./api.ts";
import { type Member, Refused, RefusedForNow } from "./member.ts";
import { addressesIn, NOBODY, type Occupant } from "./overlap.ts";
import { isPending, type Pass } from "./pass.ts";
import {
  contentOf,
  copyBody,
  copyNames,
  intactSeal,
  paired,
  recalled,
  type SliceMarks,
  type Source,
  sealOf,
} from "./slices.ts";

const WRITES_AT_ONCE = 4;

/**
 * Takes each provider's slices, or undefined where they could not be read, and every copy that could. Gives the sources
 * for a consumer that has those copies. With `remember`, slices are stored even while their provider answers.
 */
export function collect<Facts>(
  pass: Pass<Facts>,
  marks: SliceMarks,
  providers: ReadonlyMap<string, Source[] | undefined>,
  everyCopy: readonly Slice[],
  remember: boolean,
): (copies: readonly Slice[]) => Source[] {
  const stored = new Map(pass.env.record?.lastKnown);
  const lastKnown = new Map<string, Source[]>();
  for (const [provider, current] of providers) {
    // A provider that is only late is about to be read, and then no consumer needs another's word for it.
    const isLate = pass.failures.some((failure) => failure.cluster === provider && isPending(failure));
    const copied = () => byName(recalled(marks, provider, everyCopy).filter((source) => !source.isUnverified));
    const known = current ? remember && current : (stored.get(provider) ?? (!isLate && copied()));
    if (known && known.length > 0) lastKnown.set(provider, known);
  }
  pass.lastKnown = [...lastKnown];

  return (copies) =>
    [...providers].flatMap(([provider, current]) => {
      if (pass.env.health.get(provider)?.expired) return [];
      if (current) return current;
      // A consumer's intact copy stays as it is. What is known only replaces one that is missing or edited.
      const own = recalled(marks, provider, copies);
      return byName([...own, ...(lastKnown.get(provider) ?? []), ...own.filter((source) => !source.isUnverified)]);
    });
}

/** Of several with one name, the last stays. */
const byName = (sources: Source[]) => [...new Map(sources.map((source) => [source.name, source])).values()];

const NOT_CHECKED =
  "Outboard may not list its pods and Nodes, so endpoints are copied unchecked for overlap; run outboard connect";

/** Gives a consumer its copies, without the endpoints of other clusters whose addresses it uses itself. */
export async function dispatch<Facts>(
  pass: Pass<Facts>,
  member: Member,
  marks: SliceMarks,
  sources: Source[],
  copies: Slice[],
): Promise<void> {
  const isRemote = (provider: string | undefined) => provider !== member.name;
  const wanted = union(sources.flatMap(({ provider, content }) => (isRemote(provider) ? addressesIn(content) : [])));
  const checked = copies.filter((copy) => isRemote(marks.providerOf(copy.metadata)) && intactSeal(marks, copy));
  const present = new Set(checked.flatMap((copy) => addressesIn(contentOf(copy))));
  const checksAll = wanted.length > 0 && (member.mayOverlap || pass.env.catchingUp === member.name);

  let failure: Error | undefined;
  const occupantOf = await member
    .occupants(checksAll ? "all" : wanted.filter((address) => !present.has(address)))
    .catch((error: unknown): Occupant => {
      if (!(error instanceof KubeError)) throw error;
      // An upgrade must not cut traffic in a member that has yet to be given the right.
      const isForbidden = error.code === 403;
      failure = isForbidden ? new RefusedForNow(NOT_CHECKED, { cause: error }) : error;
      // After any other error the new endpoints wait, but those that are gone must still go.
      return isForbidden ? NOBODY : (address) => (present.has(address) ? undefined : "unknown");
    });

  const cases: string[] = [];
  const safe = sources.map((source) => {
    if (!isRemote(source.provider)) return source;
    const endpoints = source.content.endpoints.filter(({ addresses }) => {
      const taken = addresses.filter(occupantOf);
      cases.push(...taken.map((address) => `${address} of ${source.provider} (${occupantOf(address)})`));
      return taken.length === 0;
    });
    return { ...source, content: { ...source.content, endpoints } };
  });
  member.mayOverlap = failure !== undefined || cases.length > 0;
  await writeCopies(member, marks, safe, copies);
  if (failure) throw failure;
  if (cases.length > 0) {
    throw new RefusedForNow(`endpoints are withheld, because it uses their addresses itself: ${some(union(cases))}`);
  }
}

/** Makes a consumer's copies be those of the sources. One slice's failure stops no other. */
async function writeCopies(member: Member, marks: SliceMarks, sources: Source[], copies: Slice[]): Promise<void> {
  const { pairs, spare } = paired(marks, sources, copies);
  const errors: unknown[] = [];
  const each = <T>(items: T[], act: (item: T) => Promise<unknown>) =>
    pMap(items, (item) => act(item).catch((error: unknown) => errors.push(error)), { concurrency: WRITES_AT_ONCE });
  // Writes come first, so that an endpoint which moves between slices is never missing.
  await each(pairs, ({ source, copy }) => (copy ? update : create)(member, marks, source, copy as Slice));
  await each(spare, (copy) => member.delete(SLICES, copy));
  if (errors.length > 0) throw errors[0];
}

async function update(member: Member, marks: SliceMarks, source: Source, copy: Slice): Promise<unknown> {
  const [wanted, actual] = [sealOf(member.ref.name, source), intactSeal(marks, copy)];
  if (source.isUnverified || wanted === actual) return;
  if (copy.addressType !== source.content.addressType) {
    // The address type cannot be changed.
    await member.delete(SLICES, copy);
    return member.put(SLICES, copyBody(marks, member.ref, copy.metadata.name, source), undefined);
  }
  const body = copyBody(marks, member.ref, copy.metadata.name, source, copy);
  return member.put(SLICES, body, copy, actual ? undefined : wanted);
}

async function create(member: Member, marks: SliceMarks, source: Source): Promise<unknown> {
  const names = copyNames(marks, source);
  for (const name of names) {
    try {
      const body = copyBody(marks, member.ref, name, source);
      return await member.put(SLICES, body, undefined, sealOf(member.ref.name, source));
    } catch (error) {
      const holder = isAlreadyExists(error) && (await member.get(SLICES, name));
      if (!holder) throw error;
      // This very source's copy, which was not listed because the source was relabelled, or the copy was.
      const provider = marks.providerOf(holder.metadata) ?? source.provider;
      if (marks.isCopy(holder.metadata) && provider === source.provider) return update(member, marks, source, holder);
    }
  }
  throw new Refused(`other slices have the names ${names.join(" and ")}`);
}
