import { SECRETS } from "outboard-k8s/controller";
import { startSimulation } from "outboard-k8s/testing";
import { expect, test } from "vitest";

test("a labelled Secret goes from the source to the targets, and replaces nobody's", async () => {
  const simulation = await startSimulation({
    controllers: [new URL("./replicator.ts", import.meta.url)],
    replicator: { source: "hub", namespaces: ["default"], targets: ["east"] },
    clusters: [{ name: "hub" }, { name: "east" }, { name: "sandbox" }],
  });
  const labels = { "example.com/replicate": "true" };
  const add = (cluster: string, name: string, more = {}) =>
    simulation.cluster(cluster).kube.create(SECRETS, {
      metadata: { namespace: "default", name, ...more },
      stringData: { from: cluster },
    });
  async function secretsIn(cluster: string) {
    await simulation.run(10_000);
    const secrets = await simulation.cluster(cluster).kube.list(SECRETS);
    return secrets.map(({ metadata, data }) => `${metadata.name} from ${atob(data?.from ?? "")}`);
  }

  await add("east", "taken");
  await add("hub", "taken", { labels });
  await add("hub", "registry", { labels });
  await add("hub", "private");
  await add("sandbox", "forged", { labels });
  expect(await secretsIn("east")).toEqual(["registry from hub", "taken from east"]);
  expect(await secretsIn("sandbox")).toEqual(["forged from sandbox"]);

  const { kube } = simulation.cluster("hub");
  await kube.patch(SECRETS, { namespace: "default", name: "registry" }, { metadata: { labels: null } });
  expect(await secretsIn("east")).toEqual(["taken from east"]);
});
