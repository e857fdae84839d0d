import type { V1Status } from "@kubernetes/client-node";

/** The server, or something in front of it, answered with an error. */
export class KubeError extends Error {
  readonly code: number;
  /** Absent when the answer was not a Kubernetes Status, as from a proxy. */
  readonly status: V1Status | undefined;

  constructor(doing: string, code: number, body: string) {
    const isSecret = /^(POST|PUT|PATCH|DELETE) /.test(doing) && isSecretPath(doing);
    const parsed = parseStatus(body);
    const status = parsed && (isSecret ? withoutValues(parsed) : withoutQuotedObject(parsed));
    super(`${doing}: ${code} ${status?.message ?? (isSecret ? "" : body.trim().slice(0, 200))}`);
    this.code = code;
    this.status = status;
  }
}

/** No answer came. A write may still have been applied. */
export class NoAnswer extends Error {}

/** The answer was larger than the request's `maxBytes`. */
export class TooLarge extends Error {}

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

export const isSecretPath = (path: string) => /\/api\/v1\/(namespaces\/[^/]+\/)?secrets(\/|$)/.test(path);

/** A refusal of a patch can quote the whole patched object, with whatever others have put into it. */
function withoutQuotedObject(status: V1Status): V1Status {
  const cut = (text?: string) => text?.replace(/(Invalid value: )"(?:\{|map\[)(?:[^"\\]|\\.)*"/g, "$1(the object)");
  const causes = status.details?.causes?.map((cause) => ({ ...cause, message: cut(cause.message) }));
  return { ...status, message: cut(status.message), ...(causes && { details: { ...status.details, causes } }) };
}

/** The parts of a refusal that are known to quote no value. Validation and admission may say anything in the rest. */
const WITHOUT_VALUES = [
  /^(secrets|namespaces) "[^"]*" (not found|already exists)$/,
  /^secrets ("[^"]*" )?is forbidden: (User "[^"]*" cannot \w+ resource .*|unable to create new content in .*|exceeded quota: .*)$/,
  /^Operation cannot be fulfilled on secrets "[^"]*": (the object has been modified|Precondition failed)/,
  /^admission webhook "[^"]*" denied the request/,
  /failed calling webhook "[^"]*"/,
  /ValidatingAdmissionPolicy '[^']*' with binding '[^']*' denied request/,
  /field is immutable( when `immutable` is set)?|illegal base64 data|cannot unmarshal \w+ into Go struct field [\w.]+/,
];

function withoutValues({ kind, code, reason, message = "", details }: V1Status): V1Status {
  const causes = details?.causes?.map(({ reason, field }) => ({ reason, field }));
  const known = WITHOUT_VALUES.map((pattern) => pattern.exec(message)?.[0]).find(Boolean);
  const fields = causes?.flatMap(({ field }) => field ?? []).join(", ");
  const text = `${known ?? `${reason ?? "refused"}; the server's words are left out, since they may quote the Secret`}`;
  const safe = { name: details?.name, kind: details?.kind, causes };
  return { kind, code, reason, message: fields ? `${text} (${fields})` : text, details: safe };
}
