// What the CLI asks the `clusters` function, whose view of a cluster is the one that counts.
import type { Unavailability } from "./connection.ts";

/** The `resourceAttributes` of a SelfSubjectAccessReview. */
export interface Right {
  group: string;
  resource: string;
  subresource?: string | undefined;
  verb: string;
  namespace?: string | undefined;
  name?: string | undefined;
}

export interface ProbeRequest {
  probe: string;
  rights: Right[];
}

export type ProbeResult = { state: "reachable"; denied: Right[] } | { state: Unavailability; reason: string };
