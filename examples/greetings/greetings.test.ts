import { CONFIG_MAPS, resource } from "outboard-k8s/controller";
import { startWorld, until } from "outboard-k8s/testing";
import { afterAll, expect, test } from "vitest";

const GREETINGS = resource("example.com/v1", "Greeting", "greetings");

const world = await startWorld(["east"]);
afterAll(() => world.stop());

test("a Greeting gets its ConfigMap", async () => {
  await world.deploy({
    controllers: [new URL("./greetings.ts", import.meta.url)],
    clusters: [{ name: "east", greetings: { salute: "Hello" } }],
  });
  const { kube } = world.clusters.east;
  const metadata = { namespace: "default", name: "first" };

  await kube.create(GREETINGS, { metadata, spec: { who: "world" } });

  const configMap = await until("the ConfigMap exists", () => kube.get(CONFIG_MAPS, metadata));
  expect(configMap.data).toEqual({ text: "Hello world, from east" });
});
