import { tmpdir } from "node:os";
import { join } from "node:path";
import { defineConfig } from "vitest/config";
import { BaseSequencer } from "vitest/node";
import { OFFLINE_ENV } from "./infra/testing/offline.ts";
import { metricCoverageReporter } from "./test/support/metric-coverage.ts";
import { THRIFTY } from "./test/support/thrifty.ts";

const samples = join(tmpdir(), `outboard-samples-${crypto.randomUUID()}`);

/** Small files that run long. Left for last, they would keep one core idle. */
const LONG = /\/(deploy|local|operate|package|upgrade|watcher)\.test\.ts$/;
/** The fault run fills two cores by itself. It comes after the shortest files, and so has the machine to itself. */
const ALONE = /\/faults\.test\.ts$/;
const rank = ({ moduleId }) => Number(ALONE.test(moduleId)) - Number(LONG.test(moduleId));

class ByLoad extends BaseSequencer {
  async sort(files) {
    return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig(({ mode }) => ({
  resolve: {
    // The examples import the package by its name, as a user's files do.
    alias: {
      "outboard-k8s/controller": join(import.meta.dirname, "shared/sdk.ts"),
      "outboard-k8s/forward": join(import.meta.dirname, "functions/forward/public.ts"),
      "outboard-k8s/testing": join(import.meta.dirname, "infra/testing/index.ts"),
      "outboard-k8s": join(import.meta.dirname, "infra/index.ts"),
    },
  },
  test: {
    include: mode === "sabotage" ? ["test/faults/*.sabotage.ts"] : ["test/**/*.test.ts", "examples/**/*.test.ts"],
    globalSetup: "test/support/global-setup.ts",
    setupFiles: "test/support/each-file.ts",
    execArgv: THRIFTY.execArgv,
    // Node runs the source as it is, which is quicker than through Vite.
    server: {
      deps: { external: [new RegExp(`^${RegExp.escape(import.meta.dirname)}/(cli|functions|infra|shared)/`)] },
    },
    // These only end a test that hangs. Speed is the benchmarks' business.
    testTimeout: 180_000,
    hookTimeout: 180_000,
    // End-to-end tests spend most of their time waiting on timers, so more files than cores is faster.
    maxWorkers: 3,
    // Files in one worker then share the loaded CDK and the built bundles.
    isolate: false,
    sequence: { sequencer: ByLoad },
    expect: { requireAssertions: true, poll: { timeout: 90_000, interval: 200 } },
    reporters: mode === "sabotage" ? ["default"] : ["default", metricCoverageReporter(samples)],
    env: { ...OFFLINE_ENV, ...THRIFTY.env, OUTBOARD_TEST_SAMPLES: samples },
  },
}));
