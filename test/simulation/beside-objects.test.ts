// Schedules, secrets and logs.
import { describe, expect, test } from "vitest";
import * as z from "zod/mini";
import { awsError } from "../../infra/testing/simulation/index.ts";
import { clock } from "../../shared/time.ts";
import { configOf, inline } from "../support/inline.ts";

const HOUR = 3600_000;

describe("a schedule", () => {
  /** The simulation begins at midnight, in UTC. */
  async function scheduled(schedule, onRun = () => {}, more = {}) {
    const runs = [];
    const note = (key, { cluster }) =>
      onRun() ??
      void runs.push(`${key.name} ${cluster?.name ?? "fleet"} ${new Date(clock.now()).toISOString().slice(11, 16)}`);
    const fleet = await inline(
      () => ({
        ...{ for: undefined, crds: undefined, reconcileKey: note, reconcileFleetKey: note },
        schedules: [{ name: "clean", ...schedule }],
        ...more.declared,
      }),
      more.options,
    );
    await fleet.sim.sweep();
    return { ...fleet, runs };
  }

  test("runs once at each of its times in its zone, however many ticks come", async () => {
    const { sim, runs } = await scheduled({ cron: "30 2,4 * * *", timeZone: "Europe/Berlin" });
    for (let hours = 0; hours < 4; hours++) await sim.run(HOUR).then(() => sim.sweep());
    expect(runs).toEqual(["clean east 01:30", "clean east 03:30"]);
  });

  test("runs once after an outage that has cost it several times and its message", async () => {
    const { sim, runs } = await scheduled({ cron: "10,20,30 0 * * *" });
    await sim.pause();
    await sim.run(0.75 * HOUR);
    sim.queue("inline").purge();
    await sim.resume();
    await sim.run(HOUR).then(() => sim.sweep());
    expect(runs).toEqual(["clean east 00:45"]);
  });

  test("is retried until it succeeds", async () => {
    let failures = 3;
    const { sim, runs } = await scheduled({ cron: "10 0 * * *" }, () =>
      failures-- > 0 ? Promise.reject(new Error("no")) : undefined,
    );
    await sim.run(HOUR);
    expect([runs, failures]).toEqual([["clean east 00:10"], -1]);
  });

  test("of the fleet's scope runs once for all clusters", async () => {
    const config = { ...configOf({}), clusters: [{ name: "east" }, { name: "west" }], inline: {} };
    const { sim, runs } = await scheduled({ cron: "10 0 * * *" }, undefined, {
      declared: { scope: "fleet" },
      options: { config },
    });
    await sim.run(HOUR);
    expect(runs).toEqual(["clean fleet 00:10"]);
  });
});

test("a secret's value reaches the controller, and no log, status, Event or finding", async () => {
  const seen = [];
  const { sim, east, add, ready, stuck } = await inline(
    ({ readSecret, secretRef }) => ({
      settings: z.object({ token: secretRef() }),
      async reconcile(_, context) {
        const token = await readSecret(context, context.settings.token);
        seen.push(token);
        context.log.info(`using ${token}`, { headers: { authorization: `Basic ${btoa(token)}` } });
        throw new Error(`https://example.com/?token=${encodeURIComponent(token)} refused ${token}`);
      },
    }),
    { clusters: { east: { token: { fromParameterStore: "/dns/token" } } } },
  );
  let value;
  sim.intercept = (call, forward) => {
    if (call.operation !== "GetParameter") return forward(call);
    if (!value) throw awsError("ParameterNotFound", "not there");
    return { Parameter: { Value: value } };
  };
  await add("a");
  expect(await sim.until(() => ready("a"))).toMatchObject({ status: "False", reason: "SecretUnreadable" });
  value = "hunter2/&+";
  await sim.run(120_000);
  const told = JSON.stringify([sim.logs, await ready("a"), await east.events("a"), await stuck()]);
  expect([seen[0], told]).toEqual([value, expect.stringContaining("token=(secret) refused (secret)")]);
  expect(told).not.toMatch(/hunter2|aHVudGVy/);
});

test("each line that a controller logs names its object", async () => {
  const { sim, add } = await inline(() => ({ reconcile: ({ spec }, { log }) => log.info("hello", spec) }));
  await Promise.all([add("a", { n: 1 }), add("b", { n: 2 })]);
  await sim.settle();
  const lines = sim.logs.filter(({ message }) => message === "hello").map(({ object, n }) => `${object} ${n}`);
  expect(new Set(lines)).toEqual(new Set(["default/a 1", "default/b 2"]));
});
