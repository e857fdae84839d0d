import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { parse } from "yaml";
import { loadConfig } from "../../../shared/config/load.ts";
import { runCli } from "../../support/deployed.ts";

const dir = mkdtempSync(join(tmpdir(), "outboard-config-"));
const file = join(dir, "outboard.yaml");
afterAll(() => rmSync(dir, { recursive: true }));

function load(content) {
  writeFileSync(file, content);
  return loadConfig(file);
}

function problemsOf(content) {
  try {
    return load(content);
  } catch (error) {
    return error.problems;
  }
}

const PLAIN = `clusters:
  - name: east
    kubeconfig: ./east.kubeconfig
    podCidrs:
      clusterCidrs: [10.244.0.0/16, "fd00:10::/56"]
      nodeMaskSizeIPv4: 25
    balancer: {}
`;

test("defaults are filled in, and paths are relative to the file", () => {
  expect(load(PLAIN)).toMatchObject({
    name: "outboard",
    sweepInterval: 300,
    clusters: [{ kubeconfig: join(dir, "east.kubeconfig"), podCidrs: { nodeMaskSizeIPv4: 25, nodeMaskSizeIPv6: 64 } }],
  });
});

test.each(
  Object.entries({
    CRLF: PLAIN.replaceAll("\n", "\r\n"),
    "a BOM": `\ufeff${PLAIN}`,
    "UTF-16": Buffer.from(`\ufeff${PLAIN}`, "utf16le"),
    JSON: JSON.stringify(parse(PLAIN), undefined, "\t"),
    "document markers": `---\n${PLAIN}---\n`,
    anchors: `x-masks: &masks { nodeMaskSizeIPv4: 25 }\n${PLAIN.replace("nodeMaskSizeIPv4: 25", "<<: *masks")}`,
    "a quoted number": PLAIN.replace(": 25", ': "25"'),
    "upper-case IPv6": PLAIN.replace("fd00:10::", "FD00:0010:0::"),
    "a comma-joined list": PLAIN.replace(/\[.*\]/, "10.244.0.0/16, fd00:10::/56"),
    "host bits": PLAIN.replace("0.0/16", "0.1/16"),
    "a bare key": PLAIN.replace(" {}", ""),
  }),
)("%s reads the same", (_, content) => {
  expect(load(content)).toEqual(load(PLAIN));
});

test.each([
  ["is empty", ""],
  ["larger than 1 MB", `# ${"x".repeat(1 << 20)}`],
  ["several YAML documents", `${PLAIN}---\n${PLAIN}`],
  ["line 8", `${PLAIN}clusters: []\n`],
  ["line 2", "clusters:\n\t- name: east\n"],
  ["not valid UTF-8", Buffer.from(`# caf\xe9\n${PLAIN}`, "latin1")],
  ["line 1: a Markdown code fence", `\`\`\`yaml\n${PLAIN}\`\`\`\n`],
  ["line 1: a no-break space", `name:\u00a0prod\n${PLAIN}`],
  ["whole minutes", `sweepInterval: 90s\n${PLAIN}`],
  ["from 1m to 1h", `sweepInterval: 300\n${PLAIN}`],
  ["must be a CIDR", PLAIN.replace("10.244", "010.244")],
  ["true or false", PLAIN.replace("nodeMaskSizeIPv4: 25", "dryRun: no")],
  ["set pools: true", PLAIN.replace(/ +clusterCidrs.*\n/, "")],
  ["split the fleet", JSON.stringify({ clusters: Array.from({ length: 101 }, (_, i) => ({ name: `c${i}` })) })],
  ["route tables", `vpc: { id: vpc-12345678, subnetIds: subnet-12345678, endpoints: true }\n${PLAIN}`],
  [
    "aliases cannot be expanded",
    `x-0: &a0 [x]\n${Array.from({ length: 30 }, (_, i) => `x-${i + 1}: &a${i + 1} [*a${i}, *a${i}, *a${i}]\n`).join("")}${PLAIN}`,
  ],
])("a refusal says: %s", (cause, content) => {
  expect(problemsOf(content)).toEqual([expect.stringContaining(cause)]);
});

test("the command reports every mistake at once, each with its path and fix, and exits 2", async () => {
  writeFileSync(
    file,
    `sweepIntervall: 5m
"\\e[2J": 1
clusters:
  - name: east
    podCidrs: { clusterCidrs: [10.0.0.0/33] }
  - name: west
    podCidrs: { clusterCidrs: [10.0.0.0/16, 10.1.0.0/16], nodeMaskSizeIPv4: 8 }
  - name: east
`,
  );
  const { code, stderr } = await runCli(["local", "--config", file]);
  expect(code).toBe(2);
  expect(
    stderr
      .trim()
      .split("\n")
      .map((line) => line.replace(`outboard: ${file}: `, "")),
  ).toEqual([
    'clusters[0].podCidrs.clusterCidrs[0]: must be a CIDR such as 10.244.0.0/16 or fd00:10::/56, not "10.0.0.0/33"',
    "clusters[1].podCidrs.nodeMaskSizeIPv4: a /8 does not fit in 10.0.0.0/16; use 16 or more, or a wider range",
    "clusters[1].podCidrs.clusterCidrs[1]: is a second IPv4 range; keep one per family",
    "clusters[1].podCidrs.nodeMaskSizeIPv4: a /8 does not fit in 10.1.0.0/16; use 16 or more, or a wider range",
    'sweepIntervall: unknown key; did you mean "sweepInterval"?',
    expect.stringMatching(/^\["\\u001b\[2J"\]: unknown key; the keys here are name, /),
    'clusters[2].name: "east" is used twice; rename one cluster',
  ]);
});
