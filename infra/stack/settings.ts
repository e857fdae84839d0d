// The configuration as lines of the template, so that `cdk diff` names the setting behind a changed asset. Pure.
import type { Config } from "../../shared/config/schema.ts";
import { digest } from "../../shared/ids.ts";

/** From this many clusters on, a value that most of them share is written once, to stay within a template's 1 MB. */
const LARGE_FLEET = 10;
const MAX_LENGTH = 200;
const ABSENT = "(absent)";

type Line = [key: string, value: string];

export function settingsOf({ clusters, groups = [], ...rest }: Config): Record<string, string> {
  const each = clusters.map(({ name, ...settings }) => ({ name, lines: new Map(linesOf(settings, [])) }));
  const keys = [...new Set(each.flatMap(({ lines }) => [...lines.keys()]))];
  const usual = new Map(
    (clusters.length < LARGE_FLEET ? [] : keys).flatMap((key): Line[] => {
      const groups = [...Map.groupBy(each, ({ lines }) => lines.get(key))];
      const [value] = groups.find(([, alike]) => alike.length > clusters.length / 2) ?? [];
      return value === undefined ? [] : [[key, value]];
    }),
  );
  const own = each.flatMap(({ name, lines }): Line[] => [
    [`clusters.${name}`, "(present)"],
    ...keys
      .filter((key) => lines.get(key) !== usual.get(key))
      .map((key): Line => [`clusters.${name}.${key}`, lines.get(key) ?? ABSENT]),
  ]);
  const shared = [...usual].map(([key, value]): Line => [`clusters.*.${key}`, value]);
  return Object.fromEntries([
    ...linesOf(rest, []),
    ...groups.flatMap(({ name, ...group }) => linesOf(group, ["groups", name])),
    ...shared,
    ...own,
  ]);
}

function linesOf(value: unknown, path: string[]): Line[] {
  if (typeof value === "object" && value !== null && !Array.isArray(value))
    return Object.entries(value).flatMap(([key, each]) => linesOf(each, [...path, key]));
  return [[path.join("."), show(value, path.at(-1) ?? "")]];
}

/** A template is read more widely than a bundle is, so whatever may be a secret shows only that it has changed. */
function show(value: unknown, key: string): string {
  const text = typeof value === "string" ? value : JSON.stringify(value);
  const hashed = `(digest ${digest(text, 8)})`;
  if (text.length > MAX_LENGTH || (typeof value === "string" && /secret|token|password|key/i.test(key))) return hashed;
  // CloudFormation would look a dynamic reference up.
  if (text.includes("{{")) return hashed;
  return text.replace(/(\w+:\/\/)(?:[^/@"\s]*@)?([^/?#"\s]+)[^"\s]*/g, (url, scheme: string, host: string) =>
    url === scheme + host ? url : `${scheme}${host}/${hashed}`,
  );
}
