// What only a real API server can show. Gaps, faults and edits of rules are in test/simulation/forward.test.ts.
import { beforeAll, expect, test } from "vitest";
import { until } from "../../infra/testing/index.ts";
import { CONFIG_MAPS, EVENTS, resource } from "../../shared/kube/resources.ts";
import { forwarded } from "../support/forward.ts";
import { dumpTable } from "../support/table.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east"], { shared: true });
const DEPLOYMENTS = resource("apps/v1", "Deployment", "deployments");
const ref = (name) => ({ namespace: "default", name });
const rules = [
  { apiVersion: "apps/v1", kind: "Deployment", namespace: "default", fields: ["spec.template.spec.containers"] },
  { apiVersion: "v1", kind: "Event", fieldSelector: "type=Warning" },
  { apiVersion: "v1", kind: "Secret", namespace: "default" },
  { apiVersion: "v1", kind: "ConfigMap", labelSelector: "storm" },
  { apiVersion: "example.com/v1", kind: "Gadget" },
  { apiVersion: "v1", kind: "Deployment" },
  { apiVersion: "v1", kind: "Secret", namespace: "default", fieldSelector: "colour=red" },
];
let [deployed, east] = [];

beforeAll(async () => {
  deployed = await world.deploy({ clusters: [{ name: "east", forward: { rules, maxRate: 1 } }] });
  ({ east } = world.clusters);
  await deployed.idle();
});

const heard = (is, name) =>
  until(`${name} is ${is}`, () => forwarded(deployed).find((each) => each.is === is && each.name === name));

test("a Deployment, a Secret and a Warning are announced under the shipped rights, and no value leaks", async () => {
  const container = { name: "web", image: "web:1", env: [{ name: "PASSWORD", value: "hunter2" }] };
  const labels = { app: "web" };
  const template = { metadata: { labels }, spec: { containers: [container] } };
  await east.kube.create(DEPLOYMENTS, { metadata: ref("web"), spec: { selector: { matchLabels: labels }, template } });
  await east.kubectl(["create", "secret", "generic", "key", "--from-literal=key=hunter2", "--save-config"]);
  const involvedObject = { apiVersion: "v1", kind: "Pod", ...ref("web-1") };
  await east.kube.create(EVENTS, { metadata: ref("oom"), type: "Warning", reason: "OOM", involvedObject });
  await Promise.all([heard("Created", "web"), heard("Created", "key")]);
  expect(await heard("Event", "oom")).toMatchObject({ reason: "OOM", count: 1, object: involvedObject });

  await east.kubectl(["set", "image", "deployment/web", "web=web:2"]);
  await east.kubectl(["patch", "secret", "key", "-p", '{"stringData":{"key":"hunter3"}}']);
  const withImage = (image) => ({
    spec: { template: { spec: { containers: [{ image, env: [{ value: "[redacted]" }] }] } } },
  });
  expect(await heard("Updated", "web")).toMatchObject({ previous: withImage("web:1"), fields: withImage("web:2") });
  expect((await heard("Updated", "key")).changed).toEqual(["metadata.resourceVersion"]);
  const stored = JSON.stringify(await dumpTable(world));
  expect(stored).toContain("web:2");

  await east.kubectl(["delete", "deployment/web", "secret/key"]);
  await Promise.all([heard("Deleted", "web"), heard("Deleted", "key")]);
  expect(stored + JSON.stringify([deployed.published, deployed.logs])).not.toMatch(/hunter|aHVudGVy/);
});

test("doctor names each rule that the cluster cannot serve", async () => {
  const { stdout } = await deployed.cli("doctor");
  expect(stdout).toContain("does not serve gadgets of example.com/v1");
  expect(stdout).toContain("does not serve deployments of v1");
  expect(stdout).toMatch(/rule for Secret was refused.*colour/);
});

test("a storm crosses the alarm's threshold, and explain says what an object waits for", async () => {
  const create = (name) => east.kube.create(CONFIG_MAPS, { metadata: { ...ref(name), labels: { storm: "" } } });
  await Promise.all(Array.from({ length: 100 }, (_, i) => create(`storm-${i}`)));
  await until("the alarm's threshold is crossed", () => Math.max(...deployed.metric("ForwardStormSeconds")) > 60);
  const entries = (await deployed.table.query("forwarded#east", "object#configmaps")).map(({ json }) =>
    JSON.parse(json),
  );
  const [last] = entries.filter(({ due }) => due).sort((a, b) => b.due - a.due);
  const { stdout } = await deployed.cli("explain", `configmap/${last.seen.name}`);
  expect(stdout).toContain("waits for the rate limit");
});
