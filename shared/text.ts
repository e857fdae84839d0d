/** Text from users and clusters must not drive a terminal. Control and direction characters are shown as escapes. */
export function printable(text: string, { lines = false } = {}): string {
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (character) =>
    lines && character === "\n" ? character : `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
