// Everything the CLI prints goes through here, so that text from clusters cannot drive the terminal.
import { printable } from "./text.ts";

export function say(text = ""): void {
  console.log(printable(text, { lines: true }));
}

export function warn(text: string): void {
  console.error(`outboard: ${printable(text, { lines: true })}`);
}

/** Prints the data under `--json`, and its rendering otherwise. */
export function report<T>({ json }: { json?: boolean | undefined }, data: T, render: (data: T) => string): void {
  say(json ? JSON.stringify(data, undefined, 2) : render(data));
}

export function table(header: string[], rows: (string | number | undefined)[][]): string {
  const cells = [header, ...rows].map((row) => row.map((cell) => printable(String(cell ?? "-"))));
  const widths = header.map((_, column) => cells.reduce((most, row) => Math.max(most, row[column]?.length ?? 0), 0));
  const line = (row: string[]) => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join("  ");
  return cells.map((row) => line(row).trimEnd()).join("\n");
}

/** Anything used shows, and only a full range fills the bar. */
export function bar(percent: number, width = 20): string {
  const filled = percent >= 100 ? width : Math.min(width - 1, Math.ceil((percent / 100) * width));
  return `${"█".repeat(filled)}${"░".repeat(width - filled)} ${percent.toFixed(1).padStart(5)}%`;
}
