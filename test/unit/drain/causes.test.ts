import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { causesOf, isDown } from "../../../functions/drain/causes.ts";
import { endOf, evictionsFrom, latestStartOf, limitOf, nextLookAt } from "../../../functions/drain/schedule.ts";
import { settings as schema } from "../../../functions/drain/settings.ts";
import { signalIn, withSignal } from "../../../functions/drain/signals.ts";
import { MAX_WAITS } from "../../../shared/engine/retry.ts";
import { healthEvent } from "../../support/ec2-groups.ts";

const T = Date.parse("2027-01-01T00:00:00Z");
const [SECOND, MINUTE, HOUR] = [1000, 60_000, 3600_000];
const ID = "i-0123456789abcdef0";
const settings = schema.parse({ lifecycleHooks: "drain" });

const causes = ({ signals = [], facts = {}, known = {}, now = T, ...own }) =>
  causesOf({ signals, facts, known, now, settings: { ...settings, ...own } });
const knownAs = (id, since = T) => ({ [id]: { since } });
const hookOf = (name, seconds) => ({ name, timeoutMs: seconds * SECOND, limitMs: 100 * seconds * SECOND });
const scaling = (state, at, ...hooks) => ({ scaling: { at, member: { group: "workers", state }, hooks } });
const ec2 = (at, ...events) => ({ ec2: { at, state: "running", events } });

describe("a Spot warning", () => {
  const signals = [{ kind: "spot", time: T }];

  test("starts a drain only within its two minutes", () => {
    expect(causes({ signals, now: T + 119 * SECOND })).toMatchObject([{ deadline: T + 2 * MINUTE, voluntary: false }]);
    expect(causes({ signals, now: T + 120 * SECOND })).toEqual([]);
  });

  test("holds until EC2 has answered five minutes after it", () => {
    const later = { signals, known: knownAs(`spot@${T}`), now: T + HOUR };
    expect(causes({ ...later, facts: ec2(T + 4 * MINUTE) })).toHaveLength(1);
    expect(causes({ ...later, facts: ec2(T + 5 * MINUTE) })).toEqual([]);
  });

  test("outranks an older answer that the instance is stopped", () => {
    const stopped = (at) => ({ ec2: { at, state: "stopped", events: [] } });
    expect([T - 1, T + 1].map((at) => isDown({ signals, facts: stopped(at) }))).toEqual([false, true]);
  });
});

describe("a lifecycle hook", () => {
  const signalOf = (name) => [{ kind: "hook", time: T, group: "workers", name }];

  test("is believed while Auto Scaling lags or fails, at the shortest timeout that it could have", () => {
    for (const facts of [{}, scaling("InService", T)]) {
      const hold = { group: "workers", hooks: ["drain"], heartbeatEveryMs: 10 * SECOND };
      expect(causes({ signals: signalOf("drain"), facts })).toMatchObject([{ hold, voluntary: true }]);
    }
  });

  test("whose event is old needs the instance to be waiting, and takes its time from then", () => {
    const now = T + 10 * HOUR;
    const late = (facts) => causes({ signals: signalOf("drain"), now, facts });
    expect([late({}), late(scaling("InService", now)), late(scaling("Pending:Wait", now))]).toEqual([[], [], []]);
    expect(late(scaling("Terminating:Wait", now, hookOf("drain", 60)))).toMatchObject([
      { deadline: now + 100 * MINUTE },
    ]);
  });

  test("holds while its instance is in a warm pool, and ends when that is back in service", () => {
    const now = T + HOUR;
    const inState = (state) =>
      causes({ signals: signalOf("drain"), known: knownAs(`hook@${T}`), now, facts: scaling(state, now) });
    const states = ["Warmed:Stopped", "RootVolumeReplaced", "Pending", "Pending:Wait", "InService"];
    expect(states.map((state) => inState(state).length)).toEqual([1, 1, 0, 0, 0]);
  });

  test.each(["ReplacingRootVolume:Wait", "Warmed:Pending:Wait"])("is found in %s without its event", (state) => {
    expect(causes({ facts: scaling(state, T, hookOf("drain", 60)) })).toMatchObject([{ hold: { hooks: ["drain"] } }]);
  });

  test("ends with a later launch, though Auto Scaling lags, but not with one into a warm pool", () => {
    const now = T + MINUTE;
    const after = (warm, facts, known = knownAs(`hook@${T}`)) =>
      causes({ signals: [...signalOf("drain"), { kind: "launch", time: now, warm }], known, now, facts }).length;
    const lagging = scaling("Warmed:Stopped", now);
    expect([after(false, lagging), after(false, scaling("ReplacingRootVolume:Wait", T)), after(true, lagging)]).toEqual(
      [0, 0, 1],
    );
    expect(after(false, scaling("Terminating:Wait", now), {})).toBe(1);
  });

  test("is held as long as Auto Scaling allows, unless timeout is set; an unknown limit is no deadline", () => {
    const endWith = (facts, own) => {
      const [cause] = causes({ signals: signalOf("drain"), facts });
      return endOf({ ...cause, progress: { since: T, began: T } }, { ...settings, ...own }) - T;
    };
    const told = scaling("Terminating:Wait", T, hookOf("drain", 60));
    expect([endWith(told), endWith(told, { timeout: 60 }), endWith({})]).toEqual([100 * MINUTE, MINUTE, Infinity]);
  });

  test("that is another's never waits, and its deadline moves on while its owner holds the instance", () => {
    const at = (now) => ({
      signals: signalOf("backup"),
      known: knownAs(`hook@${T}`),
      facts: scaling("Terminating:Wait", now, hookOf("backup", 60)),
      now,
    });
    const [cause] = causes(at(T + SECOND));
    expect([cause.deadline, cause.voluntary, cause.hold]).toEqual([T + MINUTE, false, undefined]);
    expect(causes(at(T + 61 * SECOND))).toMatchObject([{ deadline: T + 2 * MINUTE }]);
  });
});

describe("maintenance", () => {
  const start = T + 24 * HOUR;
  const signals = [{ kind: "maintenance", time: T, name: "a", start, closed: false }];
  const listed = (when, over = false) => ({ code: "system-reboot", start: when, over });

  test("is due its lead time before the start that EC2 gives, which outranks Health's", () => {
    expect(causes({ signals })).toMatchObject([{ due: start - HOUR, deadline: start }]);
    expect(causes({ signals, facts: ec2(T, listed(start + HOUR)) })).toMatchObject([{ due: start }]);
    expect(causes({ signals, facts: ec2(T, listed(start, true)) })).toEqual([]);
  });

  test("is not hidden by an earlier one that is over, and is dropped if EC2 never confirms it", () => {
    expect(causes({ signals, facts: ec2(T, listed(T - HOUR, true)) })).toHaveLength(1);
    const now = T + 6 * MINUTE;
    expect(causes({ signals, now, known: knownAs(`maintenance@${start}`), facts: ec2(now) })).toEqual([]);
  });

  test("whose start passes before its drain begins waits for its turn for good, and then drains for the timeout", () => {
    const known = knownAs(`maintenance@${T - MINUTE}`, T - HOUR);
    const [cause] = causes({ facts: ec2(T, listed(T - MINUTE)), known });
    const task = { ...cause, progress: { since: T, began: T } };
    expect([latestStartOf(task), endOf(task, settings)]).toEqual([Infinity, T + 15 * MINUTE]);
  });

  test("waits for its turn until five minutes before its start, and the last Node is not polled faster after", () => {
    const task = { ...causes({ signals })[0], progress: { since: T } };
    expect(latestStartOf(task)).toBe(start - 5 * MINUTE);
    expect(nextLookAt(task, settings, start - 5 * MINUTE - SECOND)).toBe(start - 5 * MINUTE);
    expect(nextLookAt(task, settings, start - MINUTE)).toBe(start - 50 * SECOND);
  });
});

test("a recommendation is ignored by default", () => {
  const signals = [{ kind: "rebalance", time: T }];
  expect(causes({ signals })).toEqual([]);
  expect(causes({ signals, rebalance: "drain" })).toMatchObject([{ level: "drain", voluntary: true }]);
});

describe("signals", () => {
  test("come out the same in any order, however often they are repeated", () => {
    const signal = fc
      .record({ time: fc.integer({ min: T, max: T + 3 }), closed: fc.boolean(), name: fc.constantFrom("a", "b") })
      .map((fields) => ({ kind: "maintenance", start: T, ...fields }));
    const merged = (all) =>
      all
        .reduce((kept, each) => withSignal(kept, each, T) ?? kept, [])
        .toSorted((a, b) => a.name.localeCompare(b.name));
    fc.assert(
      fc.property(fc.array(signal), (all) => void expect(merged([...all.toReversed(), ...all])).toEqual(merged(all))),
      { seed: 1 },
    );
  });

  test("of Health belong to the affected account and region, and never to the future", () => {
    const detail = { eventRegion: "eu-west-1", affectedAccount: "2", affectedEntities: [null, { entityValue: "i-*" }] };
    const event = healthEvent([ID], T, detail, { time: "2100-01-01T00:00:00Z" });
    expect(signalIn(event, T)).toMatchObject({
      instances: [ID],
      signal: { region: "eu-west-1", account: "2", time: T },
    });
  });
});

describe("the schedule", () => {
  const taskOf = (deadline) => ({ level: "drain", due: 0, deadline, progress: { since: T, began: T } });

  test("gives load balancers no more than a quarter of the time", () => {
    const from = (seconds) => evictionsFrom([taskOf(T + seconds * SECOND)], T, { loadBalancerDelay: 60 }) - T;
    expect([from(600), from(120)]).toEqual([MINUTE, 30 * SECOND]);
  });

  test.each([2, 4, 5, 60])(
    "of a %d-minute drain never has more short delays in a row than the runtime allows",
    (minutes) => {
      const task = taskOf(T + minutes * MINUTE);
      let [inRow, most] = [0, 0];
      for (let now = T, next; now < task.deadline; now = next) {
        next = nextLookAt(task, settings, now);
        expect(next - now).toBeLessThanOrEqual(task.deadline - now <= MINUTE ? 2 * SECOND : 10 * SECOND);
        inRow = next - now < 10 * SECOND ? inRow + 1 : 0;
        most = Math.max(most, inRow);
      }
      expect(most).toBeLessThan(MAX_WAITS);
    },
  );

  test("rounds a share down, but not below one", () => {
    expect([limitOf("10%", 0), limitOf("10%", 29), limitOf("100%", 7), limitOf("3", 1)]).toEqual([1, 2, 7, 3]);
  });
});
