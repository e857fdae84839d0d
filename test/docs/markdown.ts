// Reads the manual, and writes its generated parts.
import { globSync, readFileSync } from "node:fs";
import { expect } from "vitest";
import { packagePath } from "../../infra/root.ts";

export const PAGES = globSync(["*.md", "docs/**/*.md"], { cwd: packagePath() }).sort();
export const read = (page: string) => readFileSync(packagePath(page), "utf8");

const FENCED = /^ *```(\w*)\n([\s\S]*?)^ *```$/gm;

export function blocksOf(page: string, ...languages: string[]): string[] {
  return [...read(page).matchAll(FENCED)].flatMap(([, language, text]) => (languages.includes(language) ? text : []));
}

export const proseOf = (page: string) => read(page).replace(FENCED, "");

/** Each command of the page's shell blocks, without its comment. */
export function commandsOf(page: string): string[] {
  const lines = blocksOf(page, "sh").flatMap((block) => block.replace(/\\\n\s*/g, "").split("\n"));
  return lines.map((line) => line.replace(/(^|\s+)# .*/, "").trim()).filter(Boolean);
}

/** Padded as Biome pads one. */
export function table(header: string[], rows: string[][]): string {
  const [head, ...body] = [header, ...rows].map((cells) => cells.map((cell) => cell.replaceAll("|", "\\|")));
  const widths = head.map((_, i) => Math.max(3, ...[head, ...body].map((cells) => cells[i].length)));
  const line = (cells: string[]) => `| ${cells.map((cell, i) => cell.padEnd(widths[i])).join(" | ")} |`;
  return [head, widths.map((width) => "-".repeat(width)), ...body].map(line).join("\n");
}

/** Holds the part of a page between its two marks to `text`. `npm test -- -u` rewrites it. */
export async function expectGenerated(page: string, text: string) {
  const [before, start, , end, after] = read(page).split(/(<!-- (?:Generated|End of generated)[^>]*-->)/);
  expect(end, `${page} has both marks`).toBeDefined();
  await expect(`${before}${start}\n\n${text}\n\n${end}${after}`).toMatchFileSnapshot(packagePath(page));
}
