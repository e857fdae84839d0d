// What children and custom resources owe to a real API server.
import { readFileSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { runCli, until } from "../../infra/testing/index.ts";
import { CONFIG_MAPS, DEPLOYMENTS, JOBS, resource, SECRETS, SERVICES } from "../../shared/sdk.ts";
import { LITERALS } from "../fixtures/controllers/literal.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east"], { shared: true });
const fixture = (name) => new URL(`../fixtures/controllers/${name}.ts`, import.meta.url);
let [deployed, east] = [];

beforeAll(async () => {
  const clusters = [{ name: "east", literal: {}, paths: {} }];
  deployed = await world.deploy({ controllers: [fixture("literal"), fixture("paths")], clusters });
  east = world.clusters.east;
});

const ref = (name) => ({ namespace: "default", name });
const child = ({ apiVersion, kind }, name, fields) => ({ apiVersion, kind, metadata: { name }, ...fields });
const add = (name, spec) => east.kube.create(LITERALS, { metadata: ref(name), spec });
const settled = (name, reason = "Reconciled") =>
  until(`${name} is ${reason}`, async () => {
    const { metadata, status } = await east.kube.get(LITERALS, ref(name));
    return status?.conditions[0].reason === reason && status.conditions[0].observedGeneration === metadata.generation;
  });
const edit = (name, ...children) => east.kube.patch(LITERALS, ref(name), { spec: { children } });
const podOf = (container, more = {}) => ({
  metadata: { labels: { app: "a" }, creationTimestamp: null },
  spec: { containers: [{ name: "app", image: "app:1", ...container }], ...more },
});

test("the CRD enforces its schema, fills in defaults, and shows its columns", async () => {
  const { spec } = await east.kube.create(LITERALS, { metadata: ref("bare") });
  expect(spec).toEqual({ children: [], port: 80 });
  await add("valid", { source: { type: "s3", bucket: "b" }, port: "http", contact: "a@example.com", zone: "a" });
  const invalid = [{ source: { type: "git", bucket: "b" } }, { source: { type: "s3", bucket: "B" } }, { contact: "a" }];
  for (const each of invalid) await expect(add("invalid", each)).rejects.toThrow(/422/);
  await expect(east.kube.patch(LITERALS, ref("valid"), { spec: { zone: "b" } })).rejects.toThrow("is immutable");
  await settled("bare");
  expect(await east.kubectl(["get", "lit", "bare"])).toMatch(/MOTTO +READY +AGE\s+bare +Converge +True/);
  expect((await deployed.cli("explain", "lit/bare")).stdout).toContain("Literal");
});

test("nothing is written at rest, whatever the server normalises, defaults or drops, and drift is repaired", async () => {
  const container = {
    resources: { requests: { cpu: 0.5, memory: "1024Mi" }, limits: {} },
    env: [{ name: "EMPTY", value: "" }],
    ports: [{ containerPort: 80 }],
    args: [],
    tty: false,
  };
  const template = podOf(container, { hostNetwork: false, nodeSelector: {}, volumes: null });
  await add("odd", {
    children: [
      child(DEPLOYMENTS, "odd", {
        spec: { replicas: 2, selector: { matchLabels: { app: "a" } }, template },
        status: {},
      }),
      child(SERVICES, "odd", { spec: { ports: [{ port: 80, targetPort: 0 }], clusterIP: "" } }),
      child(CONFIG_MAPS, "odd", { data: {} }),
      child(SECRETS, "odd", { stringData: { a: "1" } }),
    ],
  });
  await settled("odd");
  await deployed.idle();
  east.proxy.calls.length = 0;
  await deployed.hint("literal", "east", [{ kind: "Literal", ...ref("odd") }]);
  await deployed.sweep();
  expect(east.proxy.writes.map(({ path }) => path)).toEqual([]);

  await east.kube.patch(DEPLOYMENTS, ref("odd"), { spec: { replicas: 9 } });
  await until("it is repaired", async () => (await east.kube.get(DEPLOYMENTS, ref("odd"))).spec.replicas === 2);
});

test("a Secret loses the key that we dropped, and keeps another writer's", async () => {
  await add("keys", { children: [child(SECRETS, "keys", { stringData: { kept: "1", dropped: "2" } })] });
  await settled("keys");
  await east.kubectl(["patch", "secret", "keys", "-p", '{"stringData":{"theirs":"3"}}']);
  await edit("keys", child(SECRETS, "keys", { stringData: { kept: "1" } }));
  await settled("keys");
  expect(Object.keys((await east.kube.get(SECRETS, ref("keys"))).data)).toEqual(["kept", "theirs"]);
});

test("a Job is replaced with its pods, but not by one that is invalid", async () => {
  const job = (image, restartPolicy = "Never") =>
    child(JOBS, "job", { spec: { template: podOf({ image }, { restartPolicy }) } });
  const image = async () => (await east.kube.get(JOBS, ref("job")))?.spec.template.spec.containers[0].image;
  await add("job", { children: [job("app:1")] });
  await settled("job");
  await edit("job", job("app:2"));
  // The server's default would orphan the pods, and with no garbage collector here the old Job would then stay.
  await until("it is replaced", async () => (await image()) === "app:2");
  await edit("job", job("app:3", "Sometimes"));
  await until("it has failed", async () =>
    (await east.kube.get(LITERALS, ref("job"))).status.conditions[0].message.includes("Sometimes"),
  );
  expect(await image()).toBe("app:2");
  await east.kube.delete(LITERALS, ref("job"));
});

test("a kind whose status has no place for Ready gets none, and does not fail", async () => {
  const PATHS = resource("test.example.com/v1", "Path", "paths");
  await east.kube.create(PATHS, { metadata: ref("path") });
  await until("it has its child", () => east.kube.get(CONFIG_MAPS, ref("path")));
  await deployed.idle();
  const failures = deployed.total("KeysRetried", { Controller: "paths" });
  expect([(await east.kube.get(PATHS, ref("path"))).status, failures]).toEqual([undefined, 0]);
});

test("an error names the controller's file and line, and what it prints names its object", async () => {
  await add("mishap", { mishap: "throw" });
  const line =
    readFileSync(fixture("literal"), "utf8")
      .split("\n")
      .findIndex((each) => each.includes("a mishap")) + 1;
  const logged = (test) => until("it is logged", () => deployed.logs.find(test));
  expect((await logged(({ error }) => error === "a mishap")).stack).toContain(`at children (literal.ts:${line}:`);
  expect(await logged(({ message }) => message === "about to throw")).toMatchObject({ object: "default/mishap" });
  await east.kube.delete(LITERALS, ref("mishap"));
});

test("a plan shows what would be made, changed and pruned, without a Secret's values, and writes nothing", async () => {
  const secret = (value) => child(SECRETS, "planned", { stringData: { password: value } });
  const map = (name, n) => child(CONFIG_MAPS, name, { data: { n } });
  await add("planned", { children: [secret("hunter1"), map("changed", "1"), map("pruned", "1")] });
  await settled("planned");
  await deployed.stop();
  await edit("planned", secret("hunter2"), map("changed", "2"), map("made", "1"));
  const versions = async () =>
    JSON.stringify(await Promise.all([CONFIG_MAPS, SECRETS, LITERALS].map((kind) => east.kube.list(kind))));
  const before = await versions();

  const { code, stdout, stderr } = await runCli(["plan", "literal", "--config", deployed.file]);
  expect([code, stderr]).toEqual([0, ""]);
  expect(stdout).toContain("literal in east, for Literal default/planned, would create ConfigMap default/made");
  expect(stdout).toContain("would delete ConfigMap default/pruned");
  expect(stdout).toMatch(/would update ConfigMap default\/changed\n(.*\n)*?- +n: "1"\n\+ +n: "2"/);
  expect(stdout).toContain("+  password: (hidden, and changed)");
  expect(stdout).toContain("1 to create, 3 to update, 1 to delete");
  expect([/hunter|aHVudGVy/.test(stdout), await versions()]).toEqual([false, before]);
});
