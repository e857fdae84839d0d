import { mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { readEvent, receiversOf } from "../../../cli/commands/event.ts";
import drain from "../../../functions/drain/controller.ts";
import { signalIn } from "../../../functions/drain/signals.ts";
import { describeDeployment } from "../../../infra/cluster/describe.ts";
import { parseConfig } from "../../../infra/config.ts";
import { packagePath } from "../../../infra/root.ts";
import { UsageError } from "../../../shared/errors.ts";

const dir = mkdtempSync(join(tmpdir(), "outboard-event-"));
afterAll(() => rmSync(dir, { recursive: true }));

const sample = (name) => readEvent(packagePath("examples/events", name));

test("each of drain's patterns has a sample, which it can read", () => {
  const samples = readdirSync(packagePath("examples/events")).map(sample);
  const patterns = Object.fromEntries(Object.entries(drain.awsEvents).map(([name, pattern]) => [name, [pattern]]));
  expect(samples.flatMap((each) => receiversOf(patterns, each)).sort()).toEqual(Object.keys(patterns).sort());
  for (const each of samples) expect(signalIn(each, 0).instances).toEqual(["i-0123456789abcdef0"]);
});

test("an event goes to each deployed controller that takes it, or to the one that is named", () => {
  const { events } = describeDeployment(
    parseConfig({ clusters: [{ name: "a", drain: {}, nodeCache: {} }] }, "outboard.yaml"),
  );
  expect(receiversOf(events, sample("spot-interruption.json"))).toEqual(["drain", "nodeCache"]);
  expect(receiversOf(events, sample("spot-interruption.json"), "drain")).toEqual(["drain"]);
  expect(receiversOf(events, sample("rebalance-recommendation.json"), "nodeCache")).toEqual([]);
});

test("a pattern may look into a list, and one that cannot be evaluated here matches only when it is named", () => {
  const patterns = {
    lists: [{ detail: { affectedEntities: { entityValue: [{ prefix: "i-" }] } } }],
    exotic: [{ source: [{ unheardOf: 1 }] }],
  };
  expect(receiversOf(patterns, sample("scheduled-maintenance.json"))).toEqual(["lists"]);
  expect(receiversOf(patterns, sample("scheduled-maintenance.json"), "exotic")).toEqual(["exotic"]);
});

test.each([
  [undefined, "does not exist"],
  ["", "is not JSON"],
  ["[{}]", "give one JSON object"],
  ['{"Source":"aws.ec2"}', "an entry for PutEvents"],
  ['{"source":"aws.ec2","detail":"{}"}', "missing or invalid: detail-type, detail"],
  ['{"source":"outboard","detail-type":"Tick","detail":{"format":1}}', "Outboard's own"],
  ['{"source":"a","detail-type":"b","detail":{},"time":"now"}', "its time is not a date"],
  [" ".repeat(300_000), "is larger than"],
])("a bad file is refused (%#)", (text, message) => {
  const file = join(dir, text === undefined ? "missing.json" : "event.json");
  if (text !== undefined) writeFileSync(file, text);
  expect(() => readEvent(file)).toThrow(UsageError);
  expect(() => readEvent(file)).toThrow(message);
});
