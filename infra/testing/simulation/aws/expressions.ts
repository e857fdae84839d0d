// DynamoDB's conditions, as far as they compare top-level attributes and join them with AND and OR.
import { notModelled } from "./call.ts";

export type Item = Record<string, unknown>;

export interface Substitutions {
  ExpressionAttributeNames?: Record<string, string> | undefined;
  ExpressionAttributeValues?: Item | undefined;
}

const SURROGATE = /[\ud800-\udfff]/;

/** DynamoDB orders strings by their UTF-8 bytes. */
export function compareText(a: string, b: string): number {
  if (SURROGATE.test(a) || SURROGATE.test(b)) return Buffer.compare(Buffer.from(a), Buffer.from(b));
  return a < b ? -1 : Number(a > b);
}

/** NaN for values that have no order. */
function compare(a: unknown, b: unknown): number {
  if (typeof a === "string" && typeof b === "string") return compareText(a, b);
  return typeof a === "number" && typeof b === "number" ? a - b : Number.NaN;
}

const TESTS: Record<string, (value: unknown, operand: unknown) => boolean> = {
  "=": (a, b) => a === b,
  "<>": (a, b) => a !== b,
  "<": (a, b) => compare(a, b) < 0,
  "<=": (a, b) => compare(a, b) <= 0,
  ">": (a, b) => compare(a, b) > 0,
  ">=": (a, b) => compare(a, b) >= 0,
  attribute_exists: (a) => a !== undefined,
  attribute_not_exists: (a) => a === undefined,
  begins_with: (a, b) => typeof a === "string" && a.startsWith(String(b)),
};

/** The terms of an expression that has no OR. */
export function termsOf(expression: string, { ExpressionAttributeNames, ExpressionAttributeValues }: Substitutions) {
  const plain = expression.replace(/(\S+) BETWEEN (\S+) AND (\S+)/, "$1 >= $2 AND $1 <= $3");
  return plain.split(" AND ").map((term) => {
    const infix = /^(?<name>#?\w+) (?<test>[<=>]+) (?<operand>:\w+)$/.exec(term);
    const found = infix ?? /^(?<test>\w+)\((?<name>#?\w+)(, (?<operand>:\w+))?\)$/.exec(term);
    const { name = "", test = "", operand = "" } = found?.groups ?? {};
    const passes = TESTS[test] ?? notModelled(`the expression ${expression}`);
    const [attribute, value] = [ExpressionAttributeNames?.[name] ?? name, ExpressionAttributeValues?.[operand]];
    return { attribute, test, value, holds: (item: Item | undefined) => passes(item?.[attribute], value) };
  });
}

export function holds(expression: string, substitutions: Substitutions, item: Item | undefined): boolean {
  return expression.split(" OR ").some((part) => termsOf(part, substitutions).every((term) => term.holds(item)));
}
