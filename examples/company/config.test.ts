// The compiler checks this file too, so each mistake is refused twice.
import { defineConfig } from "outboard-k8s";
import { expect, test } from "vitest";
import type greetings from "../greetings/greetings.ts";

test("a configuration in code is typed, the operator's own controllers included", () => {
  const define = defineConfig<{ greetings: typeof greetings }>;
  const controllers = ["../greetings/greetings.ts"];
  const cluster = {
    name: "east",
    greetings: { salute: "Hello", dryRun: true },
    cloudNodes: { deleteGracePeriod: "10m" },
  } as const;
  expect(define({ controllers, sweepInterval: "2m", clusters: [cluster] }, import.meta.dirname)).toMatchObject({
    sweepInterval: 120,
    clusters: [{ greetings: { salute: "Hello" }, cloudNodes: { deleteGracePeriod: 600 } }],
  });

  // @ts-expect-error The key is misspelt.
  expect(() => defineConfig({ clusters: [{ name: "east", podCidr: {} }] })).toThrow('did you mean "podCidrs"');
  // @ts-expect-error A duration is text.
  expect(() => defineConfig({ sweepInterval: 120, clusters: [{ name: "east" }] })).toThrow("must be a duration");
  // @ts-expect-error There is no such choice.
  expect(() => defineConfig({ clusters: [{ name: "east", events: "poll" }] })).toThrow("watch or webhook");
  const wrong = { name: "east", greetings: { salute: 1 } };
  // @ts-expect-error The setting is a string.
  expect(() => define({ controllers, clusters: [wrong] }, import.meta.dirname)).toThrow("salute");
});
