import type { Job } from "./keys.ts";
import type { Origin } from "./marks.ts";

/** What one member really has, from which the hub's conditions are made. */
export interface Report {
  /** The plan's revision that all three jobs have attempted. */
  revision: string;
  errors: Partial<Record<Job, string>>;
  /** How it came by its Service copy, if it has one. */
  origin?: Origin | undefined;
  createdUid?: string | undefined;
  /** Whether it has slices to share. */
  hasSlices?: boolean | undefined;
  /** The providers whose slices it has copies of. */
  from?: string[] | undefined;
}

/** What a job learned. */
export type Facts = Omit<Report, "revision" | "errors">;

export const NO_SLICE_API = "it does not serve discovery.k8s.io/v1 EndpointSlice";

export function hasErrors({ errors }: Report): boolean {
  return Object.values(errors).some(Boolean);
}
