import type { Figure } from "./stats.ts";

const [LABELS, PLOT, ROW] = [350, 330, 30];

/** Horizontal bars on a linear scale, as SVG. */
export function barChart(title: string, bars: Figure[]) {
  const longest = Math.max(...bars.map(({ value }) => value));
  const rows = bars.map(({ measure, value, unit }, i) => {
    const [y, width] = [40 + i * ROW, Math.max(1, Math.round((value / longest) * PLOT))];
    return `<text x="${LABELS - 8}" y="${y + 14}" text-anchor="end">${measure}</text>
<rect x="${LABELS}" y="${y}" width="${width}" height="20" fill="${measure.startsWith("kube-") ? "#8c959f" : "#0969da"}"/>
<text x="${LABELS + width + 6}" y="${y + 14}">${value} ${unit}</text>`;
  });
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${LABELS + PLOT + 70}" height="${50 + bars.length * ROW}" font-family="sans-serif" font-size="13">
<title>${title}</title>
<rect width="100%" height="100%" fill="#fff"/>
<text x="10" y="22" font-weight="bold">${title}</text>
${rows.join("\n")}
</svg>
`;
}
