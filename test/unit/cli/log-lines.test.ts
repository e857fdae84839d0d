import { expect, test } from "vitest";
import { isWanted, lineOf, patternOf, renderLine } from "../../../cli/log-lines.ts";

const line = (message) => lineOf("watcher", { eventId: "1", timestamp: 0, message });

test("metrics and routine are left out, and a timeout or a crash is not", () => {
  const quiet = [
    '{"_aws":{}}',
    "START RequestId: 1",
    "END RequestId: 1\n",
    "REPORT RequestId: 1\tDuration: 3 ms",
    "INIT_START Runtime",
  ];
  expect(quiet.filter(line)).toEqual([]);
  expect(
    ["REPORT RequestId: 1\tStatus: timeout\n", "{ not JSON\nat all"].map((each) => renderLine(line(each))),
  ).toEqual([
    "1970-01-01T00:00:00.000Z -     watcher: REPORT RequestId: 1\\u0009Status: timeout",
    "1970-01-01T00:00:00.000Z -     watcher: { not JSON\\u000aat all",
  ]);
});

test.each([
  ["web", ["web", "shop/web", "lab/web"]],
  ["shop/web", ["web", "shop/web"]],
  ["node/web", ["web"]],
])("--object %s finds %j", (object, expected) => {
  const logged = ["web", "shop/web", "lab/web", "shop/old-web", undefined];
  expect(logged.filter((each) => isWanted(line(JSON.stringify({ object: each })), { object }))).toEqual(expected);
});

test("CloudWatch is asked for no fewer lines than are wanted", () => {
  expect(patternOf({ cluster: "east", object: "shop/web" })).toBe('{ $.cluster = "east" && $.object = "*web" }');
  expect(patternOf({})).toBe("-CloudWatchMetrics");
});
