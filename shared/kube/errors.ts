import type { V1Status } from "@kubernetes/client-node";

/** The server, or something in front of it, answered with an error. */
export class KubeError extends Error {
  readonly code: number;
  /** Absent when the answer was not a Kubernetes Status, as from a proxy. */
  readonly status: V1Status | undefined;

  constructor(doing: string, code: number, body: string) {
    const status = parseStatus(body);
    super(`${doing}: ${code} ${status?.message ?? body.trim().slice(0, 200)}`);
    this.code = code;
    this.status = status;
  }
}

/** No answer came. A write may still have been applied. */
export class NoAnswer extends Error {}

export function hasCode(error: unknown, ...codes: number[]): error is KubeError {
  return error instanceof KubeError && codes.includes(error.code);
}

/** Only the API server's own word about this very object proves it gone. A proxy's 404, or a missing CRD, does not. */
export function isGone(error: unknown, name: string): boolean {
  return hasCode(error, 404) && error.status?.reason === "NotFound" && error.status.details?.name === name;
}

/** For a list: the API server itself says that it has no such kind. */
export function isNotServed(error: unknown): boolean {
  return hasCode(error, 404) && error.status?.reason === "NotFound";
}

/** The object changed or was replaced: its `resourceVersion` or `uid` is not the one that the write carried. */
export function isStale(error: unknown): boolean {
  if (!hasCode(error, 409, 422)) return false;
  const { reason, details } = error.status ?? {};
  return reason === "Conflict" || (details?.causes ?? []).some(({ field }) => field === "metadata.uid");
}

/** An eviction that a PodDisruptionBudget forbids for now. It has the code of a throttle, but is none. */
export function isRefusedByBudget(error: unknown): boolean {
  return (
    hasCode(error, 429) && (error.status?.details?.causes ?? []).some(({ reason }) => reason === "DisruptionBudget")
  );
}

export function isAlreadyExists(error: unknown): boolean {
  return hasCode(error, 409) && error.status?.reason === "AlreadyExists";
}

function parseStatus(body: string): V1Status | undefined {
  try {
    const parsed: V1Status | null = JSON.parse(body);
    return parsed?.kind === "Status" ? parsed : undefined;
  } catch {
    return undefined;
  }
}
