import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    // These only end a test that hangs. Speed is the benchmarks' business.
    testTimeout: 180_000,
    hookTimeout: 180_000,
    // End-to-end tests spend most of their time waiting on timers, so more files than cores is faster.
    maxWorkers: 3,
    // Files in one worker then share the loaded CDK and the built bundles.
    isolate: false,
    expect: { requireAssertions: true, poll: { timeout: 90_000, interval: 100 } },
    // No SDK may find real credentials or a metadata service.
    env: {
      AWS_ACCESS_KEY_ID: "local",
      AWS_SECRET_ACCESS_KEY: "local",
      AWS_REGION: "us-east-1",
      AWS_EC2_METADATA_DISABLED: "true",
      AWS_ENDPOINT_URL: "http://127.0.0.1:1",
      CDK_DISABLE_CLI_TELEMETRY: "true",
    },
  },
});
