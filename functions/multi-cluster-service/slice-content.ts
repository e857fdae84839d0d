import { digest } from "../../shared/sdk.ts";
import { ANNOTATIONS, DISPATCHER, LABELS } from "./marks.ts";
import type { Slice } from "./resources.ts";

/** The part of a slice that travels between clusters. */
export interface Content extends Pick<Slice, "addressType" | "ports" | "endpoints"> {
  headless: boolean;
}

/** The API server writes fields in a fixed order, so equal contents have equal digests. */
export function contentOf({ metadata, addressType, ports, endpoints }: Slice): Content {
  const headless = metadata.labels?.[LABELS.headless] !== undefined;
  return { addressType, ports: ports ?? [], endpoints: endpoints ?? [], headless };
}

/** A consumer's proxy would take a provider's node names and hints for its own. */
export function exported(slice: Slice, keepTopology: boolean): Content {
  const content = contentOf(slice);
  // The v1 API ignores writes to deprecatedTopology, so a copy could never match a source that has it.
  const endpoints = content.endpoints?.map(({ deprecatedTopology, ...endpoint }) => {
    const { nodeName, hints, ...portable } = endpoint;
    return keepTopology ? endpoint : portable;
  });
  return { ...content, endpoints };
}

/** What a copy's digest annotation holds. */
export function seal(service: string | undefined, provider: string | undefined, contentDigest: string): string {
  return digest([service, provider, contentDigest]);
}

/** Whether the copy is still as we wrote it. */
export function isIntact(copy: Slice): boolean {
  const { labels = {}, annotations = {} } = copy.metadata;
  const actual = seal(labels[LABELS.serviceName], annotations[ANNOTATIONS.provider], digest(contentOf(copy)));
  return labels[LABELS.managedBy] === DISPATCHER && annotations[ANNOTATIONS.digest] === actual;
}
