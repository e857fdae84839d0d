// Takes endpoints from the providers to the consumers.
import pMap from "p-map";
import { isAlreadyExists } from "../../../shared/sdk.ts";
import { SLICES, type Slice } from "./api.ts";
import { type Member, Refused } from "./member.ts";
import { isPending, type Pass } from "./pass.ts";
import { copyBody, copyNames, intactSeal, paired, recalled, type SliceMarks, type Source, sealOf } from "./slices.ts";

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

/** Makes a consumer's copies be those of the sources. One slice's failure stops no other. */
export async function dispatch(member: Member, marks: SliceMarks, sources: Source[], copies: Slice[]): Promise<void> {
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
