// Draws where a dashboard's widgets are, with their titles and no data.
const [COLUMN, ROW, GAP] = [40, 32, 3];
const FILLS = { metric: "#e8f0fe", log: "#f1f3f4", alarm: "#fdecea", text: "#ffffff" };

const escaped = (text: string) => text.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);

export function drawDashboard(widgets): string {
  // A row of widgets is drawn as one line, since only their titles are shown.
  const tops = [...new Set(widgets.map(({ y }) => y))].sort((a, b) => a - b);
  const shapes = widgets.map(({ type, x, y, width, properties: { title, markdown } }) => {
    const [left, top] = [x * COLUMN + GAP, tops.indexOf(y) * ROW + GAP];
    const box = `<rect x="${left}" y="${top}" width="${width * COLUMN - 2 * GAP}" height="${ROW - 2 * GAP}" rx="3" fill="${FILLS[type]}"/>`;
    const style = markdown ? 'font-size="14" font-weight="bold"' : 'font-size="11"';
    return `${box}<text x="${left + 6}" y="${top + 17}" ${style}>${escaped(title ?? markdown.replace("## ", ""))}</text>`;
  });
  const size = `width="${24 * COLUMN}" height="${tops.length * ROW}"`;
  const head = `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif"><title>The dashboard's layout</title>`;
  return [head, `<rect ${size} fill="#ffffff"/>`, ...shapes, "</svg>\n"].join("\n");
}
