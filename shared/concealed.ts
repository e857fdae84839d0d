// The secret values that this process has read. None of them may leave it in a log line or an error's message.

/** A shorter value would turn up in ordinary words. */
const MIN_LENGTH = 5;
const MAX_VALUES = 1000;

const values = new Set<string>();

export function conceal(value: string): void {
  const forms = [value.trim(), JSON.stringify(value).slice(1, -1), encodeURIComponent(value.toWellFormed())];
  for (const form of value.trim().length < MIN_LENGTH ? [] : [...forms, Buffer.from(value).toString("base64")]) {
    values.delete(form);
    values.add(form);
  }
  for (const oldest of values.values().take(Math.max(0, values.size - MAX_VALUES))) values.delete(oldest);
}

export function withoutSecrets(text: string): string {
  return values.values().reduce((rest, value) => rest.replaceAll(value, "(secret)"), text);
}

export const holdsSecrets = () => values.size > 0;
