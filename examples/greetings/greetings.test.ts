import { CONFIG_MAPS } from "outboard-k8s/controller";
import { startSimulation } from "outboard-k8s/testing";
import { expect, test } from "vitest";
import { GREETINGS } from "./greetings.ts";

test("each person has a ConfigMap for as long as the Greeting names them", async () => {
  const simulation = await startSimulation({
    controllers: [new URL("./greetings.ts", import.meta.url)],
    clusters: [{ name: "east", greetings: { salute: "Hi" } }],
  });
  const { kube } = simulation.cluster("east");
  const metadata = { namespace: "default", name: "team" };
  const texts = async () => (await kube.list(CONFIG_MAPS, { namespace: "default" })).map(({ data }) => data?.text);

  await kube.create(GREETINGS, { metadata, spec: { people: ["dev", "ops"] } });
  await simulation.settle();
  expect(await texts()).toEqual(["Hi dev", "Hi ops"]);

  await kube.patch(GREETINGS, metadata, { spec: { people: ["ops"] } });
  await simulation.settle();
  expect(await texts()).toEqual(["Hi ops"]);
  expect((await kube.get(GREETINGS, metadata))?.status).toMatchObject({ greeted: 1, conditions: [{ status: "True" }] });
});
