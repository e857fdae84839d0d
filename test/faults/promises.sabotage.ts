// npm run sabotage. Each of the engine's promises has a test that fails once its safeguard is cut out.
import { expect, onTestFinished, test } from "vitest";
import { collect } from "../support/collectable.ts";
import { sabotage } from "../support/inline.ts";
import { PROMISE_CUTS } from "./cuts.ts";

const promises = await collect(() => import("../simulation/promises.test.ts"));

test.each(Object.entries(PROMISE_CUTS))("without %s, a promise is broken", async (_, { cut, fails }) => {
  sabotage.cuts = [cut];
  onTestFinished(() => {
    sabotage.cuts = [];
  });
  const [, check] = [...promises].find(([name]) => name.includes(fails));
  // A cut that did not fit or compile would fail in other words.
  await expect(check()).rejects.toThrow(/^expect|did not bring/);
});
