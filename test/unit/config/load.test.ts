import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { loadConfig } from "../../../infra/config.ts";
import { runCli } from "../../../infra/testing/deployed.ts";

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
  ["line 2: is indented with a tab", "clusters:\n\t- name: east\n"],
  ["line 2: is indented with a tab", PLAIN.replace(/^( {2})+/gm, (spaces) => "\t".repeat(spaces.length / 2))],
  ["line 3: missed comma", '{\n\t"name": "prod"\n\t"clusters": []\n}'],
  ["sharedCredentials: this key no longer exists; delete the line", `sharedCredentials: false\n${PLAIN}`],
  ["not valid UTF-8", Buffer.from(`# caf\xe9\n${PLAIN}`, "latin1")],
  ["line 1: a Markdown code fence", `\`\`\`yaml\n${PLAIN}\`\`\`\n`],
  ["line 1: a no-break space", `name:\u00a0prod\n${PLAIN}`],
  ["whole minutes", `sweepInterval: 90s\n${PLAIN}`],
  ["from 1m to 1h", `sweepInterval: 300\n${PLAIN}`],
  ["must be a CIDR", PLAIN.replace("10.244", "010.244")],
  ["true or false", PLAIN.replace("nodeMaskSizeIPv4: 25", "dryRun: no")],
  ["set pools: true", PLAIN.replace(/ +clusterCidrs.*\n/, "")],
  ["join a group", JSON.stringify({ clusters: Array.from({ length: 301 }, (_, i) => ({ name: `c${i}` })) })],
  ["route tables", `vpc: { id: vpc-12345678, subnetIds: subnet-12345678, endpoints: true }\n${PLAIN}`],
  [
    "is larger than 1 MB with its aliases expanded",
    `x-0: &a0 [x]\n${Array.from({ length: 30 }, (_, i) => `x-${i + 1}: &a${i + 1} [*a${i}, *a${i}, *a${i}]\n`).join("")}${PLAIN}`,
  ],
])("a refusal says: %s", (cause, content) => {
  expect(problemsOf(content)).toEqual([expect.stringContaining(cause)]);
});

const times = (count, line) => Array.from({ length: count }, (_, i) => line(i)).join("");
const multiplied = (seed, level) =>
  `x-0: &a0 ${seed}\n${times(12, (i) => `x-${i + 1}: &a${i + 1} ${level(Array(9).fill(`*a${i}`))}\n`)}${PLAIN}`;

const EXPANDED = /^is larger than 1 MB with its aliases expanded$/;
const manyKeys = () => times(80_000, (i) => `k${i}: 1\n`) + PLAIN;

test.each([
  ["an empty list multiplied", EXPANDED, () => multiplied("[]", (all) => `[${all}]`)],
  ["an empty mapping multiplied", EXPANDED, () => multiplied("{}", (all) => `[${all}]`)],
  ["a long value multiplied", EXPANDED, () => `x-a: &a ${"x".repeat(2000)}\nclusters: [${Array(600).fill("*a")}]`],
  [
    "aliases that nest",
    /nested more than 64 levels deep with its aliases expanded/,
    () => `x-0: &a0 []\n${times(100, (i) => `x-${i + 1}: &a${i + 1} ${"[".repeat(60)}*a${i}${"]".repeat(60)}\n`)}`,
  ],
  ["1,001 clusters", /join a group/, () => `clusters: [${Array(1001).fill(1)}]`],
  ["a long value", /sweepInterval: must be a duration/, () => `sweepInterval: ${"1".repeat(500_000)}s\n${PLAIN}`],
  ["open brackets", /line 1: nesting exceeded maxDepth \(64\)/, () => "[".repeat(500_000)],
  ["nested blocks", /line 1: nesting exceeded maxDepth \(64\)/, () => "- ".repeat(500_000)],
  ["punctuation", /line 1: expected the node content/, () => `[${",".repeat(500_000)}]`],
  ["a tag that hides entries", /line 3: unknown sequence tag/, () => "%YAML 1.1\n---\nclusters: !!pairs [a: 1]"],
  ["a cycle", /nested more than 64 levels deep with its aliases expanded/, () => "clusters: &a [*a]"],
  ["an unknown alias", /line 1: unidentified alias "a"/, () => "clusters: *a"],
  ["a merged list", /line 2: cannot merge mappings/, () => "x-a: &a [1]\n<<: *a"],
  ["a template", /line 1: a template's \{\{ \}\} that was not filled in/, () => `name: {{ name }}\n${PLAIN}`],
])("%s: the refusal matches %s", (_, cause, content) => {
  expect(problemsOf(content())).toEqual([expect.stringMatching(cause)]);
});

test("an empty mapping that is merged many times over adds nothing", () => {
  expect(load(multiplied("{}", (all) => `{<<: [${all}]}`))).toEqual(load(PLAIN));
});

test("an alias means the last anchor of its name before it, and a mapping's own keys beat merged ones", () => {
  const { clusters } = load(`x-1: &region eu-west-1
x-2: &base { region: *region, events: both }
x-3: &region us-east-1
clusters: [{ name: a, <<: *base }, { name: b, region: *region, <<: *base }]`);
  expect(clusters).toMatchObject([
    { region: "eu-west-1", events: "both" },
    { region: "us-east-1", events: "both" },
  ]);
});

test.each([true, false])("no limit on YAML stops a fleet of 300 with every key (anchors: %s)", (anchors) => {
  const controllers = {
    podCidrs: {
      clusterCidrs: ["10.0.0.0/8", "fd00::/48"],
      serviceCidrs: ["172.20.0.0/16", "fd01::/108"],
      ...{ nodeMaskSizeIPv4: 24, nodeMaskSizeIPv6: 64, network: "prod", allocator: "cloud", pools: true, dryRun: true },
    },
    cloudNodes: { clusterId: "id", ipFamilies: ["ipv4", "ipv6"], deleteGracePeriod: "5m", dryRun: true },
    routes: { routeTableIds: ["rtb-12345678", "rtb-87654321"], clusterId: "id", dryRun: true },
    nodeCache: {
      webhook: { url: "https://example.com", signingSecret: { namespace: "a", name: "b", key: "c" } },
      dynatrace: { namespace: "dynatrace", version: "v1beta6" },
      dryRun: true,
    },
    balancer: { targetKinds: [{ apiVersion: "a.io/v1", kind: "A", plural: "as" }], scaleAnyKind: true, dryRun: true },
  };
  const own = { kubeconfig: "k", context: "c", server: "https://a", tlsServerName: "a", events: "both" };
  const where = { region: "eu-west-1", roleArn: "arn:aws:iam::111111111111:role/a" };
  const fleet = (length) => {
    const clusters = Array.from({ length }, (_, i) => ({ name: `c${i}`, ...own, ...where, ...controllers }));
    return stringify({ clusters }, { aliasDuplicateObjects: anchors });
  };
  const { clusters } = load(fleet(300));
  expect([clusters.length, clusters[299].routes]).toMatchObject([300, controllers.routes]);
  expect(problemsOf(fleet(301))).toEqual([expect.stringContaining("join a group")]);
});

test("only the first ten mistakes are listed, and none at great length", () => {
  expect(() => load(`${"k".repeat(1000)}: 1\n${PLAIN}`)).toThrow(/"k{50,100}\W+unknown key.{0,250}$/);
  expect(() => load(`${times(500, (i) => `k${i}: 1\n`)}${PLAIN}`)).toThrow(/^(.*unknown key.*\n){10}.*: and 490 more$/);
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

test.each([
  [1, "with its aliases expanded", () => multiplied("[]", (all) => `[${all}]`)],
  [11, "and 79990 more", manyKeys],
])("the command refuses a huge file in %i lines: %s", async (count, cause, content) => {
  writeFileSync(file, content());
  const { code, stderr } = await runCli(["local", "--config", file]);
  const lines = stderr.trim().split("\n");
  expect([code, lines.length, lines.at(-1)]).toEqual([2, count, expect.stringContaining(cause)]);
});
