import { describe, expect, test } from "vitest";
import { byPreference, parsePool, poolOf, selects } from "../../../functions/pod-cidrs/pools.ts";

const is = (key, ...values) => ({ key, operator: "In", values });
const has = (key) => ({ key, operator: "Exists" });
const selector = (...terms) => ({ nodeSelectorTerms: terms.map((matchExpressions) => ({ matchExpressions })) });
const pool = (name, spec = {}, metadata = {}) =>
  parsePool({
    metadata: { name, ...metadata },
    spec: { ipv4: "10.0.0.0/16", perNodeHostBits: 8, nodeSelector: selector([has("a")]), ...spec },
  });

describe("the order of preference", () => {
  // The loser wins by every later rule, its name included.
  test.each([
    [
      "more requirements, counted over all terms",
      { nodeSelector: selector([has("x")], [has("y")]), ipv4: "10.8.0.0/13" },
      { perNodeHostBits: 7 },
    ],
    [
      "fewer blocks",
      { ipv4: "10.8.0.0/20", nodeSelector: selector([has("z")]) },
      { perNodeHostBits: 4, ipv4: "10.0.0.0/23" },
    ],
    ["fewer blocks in the smaller family", { ipv4: "10.8.0.0/13", ipv6: "fd00::/118" }, { ipv4: "10.0.0.0/20" }],
    ["smaller blocks", { ipv4: "10.8.0.0/18", perNodeHostBits: 6, nodeSelector: selector([has("z")]) }, {}],
    ["the IPv6 prefix where there is no IPv4", { ipv4: undefined, ipv6: "fd00::/112" }, {}],
    [
      "the smaller selector, with keys and values sorted",
      { nodeSelector: selector([has("z"), is("k", "c", "a")]), ipv4: "10.8.0.0/16" },
      { nodeSelector: selector([is("k", "b"), has("l")]) },
    ],
    ["the smaller range as text", { ipv4: "10.10.0.0/16" }, { ipv4: "10.2.0.0/16" }],
    [
      "a selector without terms, over no selector",
      { nodeSelector: selector(), ipv4: "10.8.0.0/13" },
      { nodeSelector: undefined },
    ],
  ])("%s", (_, winner, loser) => {
    const pools = [pool("a-loser", loser), pool("z-winner", winner)];
    for (const given of [pools, pools.toReversed()]) expect(byPreference(given)[0].name).toBe("z-winner");
  });

  test("catch-alls go by age alone", () => {
    const catchAll = (name, ipv4, creationTimestamp) =>
      pool(name, { ipv4, nodeSelector: undefined }, { creationTimestamp });
    const pools = [
      catchAll("a", "10.0.0.0/23", "2026-02-01T00:00:00Z"),
      catchAll("b", "10.8.0.0/13", "2026-01-01T00:00:00Z"),
    ];
    expect(byPreference(pools).map(({ name }) => name)).toEqual(["b", "a"]);
  });
});

test("a Node must meet every term, and matchFields sees its name", () => {
  const both = pool("p", {
    nodeSelector: selector([is("zone", "a")], [{ key: "cores", operator: "Gt", values: ["8"] }]),
  });
  const labels = [{ zone: "a", cores: "16" }, { zone: "a", cores: "8" }, { cores: "16" }, undefined];
  expect(labels.map((each) => selects(both, { name: "n", labels: each }))).toEqual([true, false, false, false]);
  const named = pool("p", { nodeSelector: { nodeSelectorTerms: [{ matchFields: [is("metadata.name", "n")] }] } });
  expect(["n", "m"].map((name) => selects(named, { name }))).toEqual([true, false]);
});

test.each([
  [{ perNodeHostBits: 17 }, "from 0 to 16 for 10.0.0.0/16"],
  [{ perNodeHostBits: -1 }, "from 0 to 16"],
  [{ ipv6: "fd00::/124" }, "from 0 to 4 for fd00::/124"],
  [{ ipv4: "fd00::/64" }, "not an IPv4 range"],
  [{ ipv4: "" }, "neither ipv4 nor ipv6"],
  [{ nodeSelector: selector([is("a")]) }, "at least one value"],
  [{ nodeSelector: selector([{ key: "a", operator: "Near" }]) }, '"Near"'],
])("%j is invalid", (spec, problem) => expect(pool("p", spec).problem).toContain(problem));

test("an inherited Node counts against a pool that holds its blocks, one that matches it if there is one", () => {
  const pools = byPreference([
    pool("first", { ipv4: "10.0.0.0/20" }),
    pool("second", { nodeSelector: selector([has("b")]) }),
  ]);
  const of = (cidr, labels, more = {}) => poolOf({ name: "n", cidrs: [cidr], labels, ...more }, pools);
  expect(of("10.0.1.0/24", { b: "" })).toBe("second");
  expect(of("10.0.1.0/24", {})).toBe("first");
  expect(of("10.1.0.0/24", { a: "" })).toBeUndefined();
  expect(of("10.0.1.0/24", { a: "" }, { assigned: true, pool: "second" })).toBe("second");
});
