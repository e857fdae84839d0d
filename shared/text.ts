/** Text from users and clusters must not drive a terminal. Control and direction characters are shown as escapes. */
export function printable(text: string, { lines = false } = {}): string {
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (character) =>
    lines && character === "\n" ? character : `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** The first few, and how many more there are. */
export function some(names: readonly string[]): string {
  return names.slice(0, 5).join(", ") + (names.length > 5 ? ` and ${names.length - 5} more` : "");
}
