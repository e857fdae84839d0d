// The API server's refusals, as the Status objects that it sends.
import type { Fields } from "./json.ts";

export interface Answer {
  status: number;
  body: unknown;
}

/** What a Status says of the kind that it is about. */
export interface Subject {
  group: string;
  plural: string;
}

export interface Cause {
  reason: string;
  message: string;
  field?: string;
}

/** A request that the model cannot answer as the real server would. It is thrown to the caller, and never answered. */
export class NotModelled extends Error {
  constructor(what: string) {
    super(`the in-memory API server does not model ${what}`);
  }
}

/** Thrown on the way to an answer. It is no Error, because a stack trace would cost more than the request. */
export class Refusal implements Answer {
  readonly status: number;
  readonly body: unknown;

  constructor(status: number, body: unknown) {
    this.status = status;
    this.body = body;
  }
}

const STATUS = { kind: "Status", apiVersion: "v1" };

export function success(fields: Fields): Fields {
  return { ...STATUS, metadata: {}, status: "Success", ...fields };
}

export function failure(code: number, reason: string | undefined, message: string, details?: Fields): Refusal {
  return new Refusal(code, { ...STATUS, metadata: {}, status: "Failure", message, reason, details, code });
}

export function detailsOf({ group, plural }: Subject, name: string | undefined): Fields {
  return { name, group: group || undefined, kind: plural };
}

function describe({ group, plural }: Subject, name: string | undefined): string {
  return `${plural}${group && `.${group}`}${name ? ` "${name}"` : ""}`;
}

/** The answer for a path that nothing serves is plain text. */
export const noSuchPath = () => new Refusal(404, "404 page not found\n");

export const badRequest = (message: string) => failure(400, "BadRequest", message);

export const expired = (message: string) => failure(410, "Expired", message);

export function notFound(subject: Subject, name: string): Refusal {
  return failure(404, "NotFound", `${describe(subject, name)} not found`, detailsOf(subject, name));
}

export function alreadyExists(subject: Subject, name: string, isDeleting: boolean): Refusal {
  const message = `${isDeleting ? "object is being deleted: " : ""}${describe(subject, name)} already exists`;
  return failure(409, "AlreadyExists", message, detailsOf(subject, name));
}

export function conflict(subject: Subject, name: string, why: string): Refusal {
  const message = `Operation cannot be fulfilled on ${describe(subject, name)}: ${why}`;
  return failure(409, "Conflict", message, detailsOf(subject, name));
}

export function forbidden(subject: Subject, name: string | undefined, why: string, causes?: Cause[]): Refusal {
  const message = `${describe(subject, name)} is forbidden: ${why}`;
  return failure(403, "Forbidden", message, { ...detailsOf(subject, name), causes });
}

export function invalid({ group, kind }: { group: string; kind: string }, name: string, causes: Cause[]): Refusal {
  const subject = { group, plural: kind };
  const why = causes.map(({ field, message }) => `${field}: ${message}`).join(", ");
  const message = `${describe(subject, name)} is invalid: ${causes.length > 1 ? `[${why}]` : why}`;
  return failure(422, "Invalid", message, { ...detailsOf(subject, name), causes });
}

export function invalidValue(field: string, value: unknown, why: string): Cause {
  return { reason: "FieldValueInvalid", message: `Invalid value: ${JSON.stringify(value)}: ${why}`, field };
}

export function forbiddenValue(field: string, why: string): Cause {
  return { reason: "FieldValueForbidden", message: `Forbidden: ${why}`, field };
}

export function requiredValue(field: string): Cause {
  return { reason: "FieldValueRequired", message: "Required value", field };
}

export function duplicateValue(field: string, value: unknown): Cause {
  return { reason: "FieldValueDuplicate", message: `Duplicate value: ${JSON.stringify(value)}`, field };
}
