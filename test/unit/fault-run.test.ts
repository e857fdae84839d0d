import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { packagePath } from "../../infra/root.ts";
import { Checker } from "../faults/checker.ts";
import { CUTS, PROMISE_CUTS } from "../faults/cuts.ts";

const ALL = [...Object.entries(CUTS), ...Object.entries(PROMISE_CUTS).map(([name, { cut }]) => [name, [cut]])];

test.each(ALL)("npm run sabotage can still cut %s out of the source", (_, cuts) => {
  for (const [file, text] of cuts) expect(readFileSync(packagePath(file), "utf8").split(text), file).toHaveLength(2);
});

test("the checker goes by versions, and so is not sweepOnceSynced by a watch that lags", () => {
  const [west, north] = [{ name: "west" }, { name: "north" }];
  const node = (uid) => ({
    metadata: { uid, name: uid },
    spec: { podCIDRs: ["10.0.0.0/24"] },
  });
  const verdict = (deletedAt, lagging) => {
    const checker = new Checker();
    checker.doomed.add("a");
    checker.see(west, "ADDED", node("a"), 1);
    const events = [
      [west, "DELETED", node("a"), deletedAt],
      [north, "ADDED", node("b"), 5],
    ];
    for (const event of lagging === west ? events.toReversed() : events) checker.see(...event);
    return checker.violations.length;
  };
  expect([verdict(4, west), verdict(4, north), verdict(6, west), verdict(6, north)]).toEqual([0, 0, 1, 1]);
});
