import { DEPLOYMENTS, SECRETS } from "outboard-k8s/controller";
import { startSimulation } from "outboard-k8s/testing";
import { expect, test } from "vitest";

test("only a Deployment that opts in is restarted, and only when its Secret's data changes", async () => {
  const simulation = await startSimulation({
    controllers: [new URL("./reloader.ts", import.meta.url)],
    clusters: [{ name: "east", reloader: {} }],
  });
  const { kube } = simulation.cluster("east");
  const secret = { namespace: "default", name: "database" };
  const spec = {
    template: { spec: { containers: [{ name: "app", envFrom: [{ secretRef: { name: "database" } }] }] } },
  };
  async function restarted() {
    await simulation.settle();
    const all = await kube.list(DEPLOYMENTS);
    return all.filter(({ spec }) => spec?.template.metadata?.annotations).map(({ metadata }) => metadata.name);
  }

  await kube.create(SECRETS, { metadata: secret, stringData: { password: "first" } });
  await kube.create(DEPLOYMENTS, { metadata: { namespace: "default", name: "other" }, spec });
  const labels = { "example.com/reload": "true" };
  await kube.create(DEPLOYMENTS, { metadata: { namespace: "default", name: "web", labels }, spec });
  expect(await restarted()).toEqual([]);

  await kube.patch(SECRETS, secret, { metadata: { labels: { team: "data" } } });
  expect(await restarted()).toEqual([]);

  await kube.patch(SECRETS, secret, { stringData: { password: "second" } });
  expect(await restarted()).toEqual(["web"]);
  expect(simulation.problems).toEqual([]);
});
