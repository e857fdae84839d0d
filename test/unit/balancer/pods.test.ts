import { expect, test } from "vitest";
import { stateOf, tally } from "../../../functions/balancer/pods.ts";

const at = (seconds) => new Date(seconds * 1000).toISOString();
const pod = (phase, status = {}, metadata = {}) => ({
  metadata: { creationTimestamp: at(100), ...metadata },
  status: { phase, ...status },
});
const running = (ready, started, changed) =>
  pod("Running", {
    startTime: at(started),
    conditions: [{ type: "Ready", status: ready, lastTransitionTime: at(changed) }],
  });
const count = (pods, rule, seconds) => tally(pods.map(stateOf).filter(Boolean), rule, seconds * 1000);

const plain = { timeoutSeconds: 60, readiness: false };
const strict = { timeoutSeconds: 60, readiness: true };

test("only Pending and Running pods that are not terminating count", () => {
  const leaving = { deletionTimestamp: at(150) };
  const others = [
    pod("Succeeded"),
    pod("Failed"),
    pod("Unknown"),
    pod("Pending", {}, leaving),
    pod("Running", {}, leaving),
  ];
  expect(count([pod("Pending"), pod("Running"), ...others], plain, 999)).toEqual({
    total: 2,
    blocked: 1,
    deadline: Infinity,
  });
});

test.each([
  ["a Pending pod is in time at its deadline", pod("Pending"), plain, 160, 0, 160_000],
  ["and blocked just after it", pod("Pending"), plain, 160.001, 1, Infinity],
  ["without fallback nothing is blocked", pod("Pending"), { readiness: true }, 999, 0, Infinity],
  ["a timeout of 0 blocks at once", pod("Pending"), { timeoutSeconds: 0 }, 100.001, 1, Infinity],
  ["an unready pod has started", running("False", 101, 101), plain, 999, 0, Infinity],
  ["unless readiness is asked for", running("False", 101, 101), strict, 161, 1, Infinity],
  ["a pod without conditions is unready", pod("Running"), strict, 161, 1, Infinity],
  [
    "a pod that is scheduled late stays blocked until it is ready",
    running("False", 500, 501),
    strict,
    502,
    1,
    Infinity,
  ],
  ["a ready pod is never blocked", running("True", 101, 900), strict, 999, 0, Infinity],
  ["a pod that was ready gets the timeout again", running("False", 101, 900), strict, 901, 0, 960_000],
])("%s", (_, one, rule, now, blocked, deadline) => {
  expect(count([one], rule, now)).toEqual({ total: 1, blocked, deadline });
});

test("the deadline is the earliest that has not passed", () => {
  const pods = [130, 10, 120].map((created) => pod("Pending", {}, { creationTimestamp: at(created) }));
  expect(count(pods, plain, 150)).toEqual({ total: 3, blocked: 1, deadline: 180_000 });
});
