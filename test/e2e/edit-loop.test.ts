// `outboard local` and `outboard plan`, on a controller that is being edited.
import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { runCli, until } from "../../infra/testing/index.ts";
import { CONFIG_MAPS, resource } from "../../shared/sdk.ts";
import { startLocal } from "../support/outboard-local.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east"], { shared: true });
const NOTES = resource("test.example.com/v1", "Note", "notes");
const metadata = { namespace: "default", name: "first" };

function write({ text = '"one"', spec = "", options = "", more = "" }) {
  const source = `import { CreateQueueCommand, SQSClient } from "@aws-sdk/client-sqs";
import { CONFIG_MAPS, customResource, defineController } from "outboard-k8s/controller";
import * as z from "zod/mini";
export default defineController({
  name: "notes",
  for: customResource({ ...${JSON.stringify(NOTES)}, spec: z.object({ ${spec} }), ${options} }),
  owns: [CONFIG_MAPS],
  children: ({ metadata: { name }, spec }) => [{ apiVersion: "v1", kind: "ConfigMap", metadata: { name }, data: { text: ${text} } }],
  ${more}
});`;
  writeFileSync(join(world.dir, "notes.ts"), source);
  return world.configure({ controllers: [join(world.dir, "notes.ts")], clusters: [{ name: "east", notes: {} }] });
}

test("a CRD that the API server rejects is named as the cause", async () => {
  const file = write({ options: 'validations: [{ rule: "self.nothing" }]' });
  const { code, stderr } = await runCli(["local", "--install", "--config", file]);
  expect([code, stderr]).toEqual([
    2,
    expect.stringContaining("rejects the CustomResourceDefinition notes.test.example.com"),
  ]);
});

test("an edit is reloaded, a broken one changes nothing, and a new declaration is installed", async () => {
  const { kube } = world.clusters.east;
  const says = (text) =>
    until(`it says ${text}`, async () => (await kube.get(CONFIG_MAPS, metadata))?.data.text === text);
  await using local = await startLocal(write({}), ["--install"]);
  await kube.create(NOTES, { metadata });
  await says("one");
  cpSync(join(world.dir, "outboard.yaml"), join(world.dir, "copy.yaml"));
  const second = await runCli(["local", "--install", "--config", join(world.dir, "copy.yaml")]);
  expect(second).toMatchObject({ code: 1, stderr: expect.stringContaining("is being served from") });

  write({ text: '"two"' });
  await says("two");
  expect(local.output).toContain("outboard: reloaded notes");

  write({ text: '"three' });
  await until("it complains", () => /notes\.ts:\d+.*the last good version goes on running/.test(local.output));
  await kube.delete(CONFIG_MAPS, metadata);
  await says("two");

  write({ text: "spec.text", spec: 'text: z._default(z.string(), "four")' });
  await says("four");
  expect(await local.stop()).toBe(0);
});

test("a plan runs each schedule as if it were due", async () => {
  const more = `schedules: [{ name: "nightly", cron: "0 3 * * *" }],
  reconcileKey: (_, { kube }) => kube.delete(CONFIG_MAPS, ${JSON.stringify(metadata)}),`;
  const { stdout } = await runCli(["plan", "--config", write({ more })]);
  expect(stdout).toContain("for schedule nightly, would delete ConfigMap default/first");
});

test.each([
  ['aws(SQSClient).send(new CreateQueueCommand({ QueueName: "q" }))', 'would call SQS CreateQueue QueueName="q"'],
  ['new SQSClient().send(new CreateQueueCommand({ QueueName: "q" }))', "would call sqs CreateQueue"],
  ['fetch("http://127.0.0.1:1/hook", { method: "POST" })', "would call POST http://127.0.0.1:1"],
])("a plan shows %s, and does not send it", async (call, line) => {
  const file = write({
    more: `async reconcile(_, { aws, state }) { await state.update("a", () => 1); await ${call}; }`,
  });
  const { code, stdout } = await runCli(["plan", "--config", file]);
  expect([code, stdout]).toEqual([0, expect.stringContaining(line)]);
  expect(stdout).toContain("would update CustomResourceDefinition notes.test.example.com");
});
