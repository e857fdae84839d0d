// The watcher and the webhook serve every controller, so one whose watches misbehave must not stop them.
import { beforeAll, expect, test } from "vitest";
import { until } from "../../infra/testing/index.ts";
import { LEASE_KEY } from "../../shared/fleet/lease.ts";
import { pinKey, secretDigest } from "../../shared/fleet/pin.ts";
import { CONFIG_MAPS, resource } from "../../shared/sdk.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east"], { shared: true });
const GREETINGS = resource("example.com/v1", "Greeting", "greetings");
const ref = (name) => ({ namespace: "default", name });
let [deployed, kube] = [];

beforeAll(async () => {
  const controllers = ["test/fixtures/controllers/rogue.js", "test/fixtures/controllers/released-greetings.ts"];
  deployed = await world.deploy({
    controllers,
    clusters: [{ name: "east", events: "both", rogue: {}, greetings: { salute: "Hi" } }],
  });
  ({ kube } = world.clusters.east);
});

const provoke = (name, rogue) => kube.create(CONFIG_MAPS, { metadata: { ...ref(name), labels: { rogue } } });
const hasSeen = (name) => deployed.logs.some(({ message, object }) => message === "saw" && object === name);
const failure = async () => (await deployed.table.get(LEASE_KEY)).customs[0].failure;

async function greet(name) {
  await kube.create(GREETINGS, { metadata: ref(name), spec: { who: name } });
  return (await until("it is greeted", () => kube.get(CONFIG_MAPS, ref(name)))).data.text;
}

test("in the webhook, a view that spins is cut short after the others' hints are out", async () => {
  await deployed.table.update(pinKey("east"), (pin) => ({ ...pin, webhookDigest: secretDigest("secret") }));
  async function review(rogue) {
    const labels = { rogue, "outboard.dev/controller": "greetings" };
    const object = {
      metadata: {
        ...ref(`reviewed-${rogue}`),
        uid: rogue,
        labels,
        annotations: { "outboard.dev/owner": `default/${rogue}` },
      },
    };
    const request = { uid: "r", resource: { group: "", resource: "configmaps" }, object };
    const body = JSON.stringify({ apiVersion: "admission.k8s.io/v1", kind: "AdmissionReview", request });
    const { result } = await deployed.stack.invoke("webhook", {
      rawPath: "/east/secret",
      requestContext: { http: { method: "POST" } },
      body,
    });
    return JSON.parse(result.body).response.allowed;
  }
  const hinted = () =>
    deployed.hints.filter(({ early }) => early).map(({ controller, keys }) => `${controller} ${keys[0].name}`);
  expect([await review("calm"), await review("spin")]).toEqual([true, true]);
  expect(hinted()).toEqual(["greetings calm", "rogue reviewed-calm", "greetings spin"]);
});

test("a view that throws costs only that object", async () => {
  await provoke("bad", "throw");
  await provoke("good", "calm");
  await expect.poll(() => hasSeen("good")).toBe(true);
  expect([hasSeen("bad"), await failure()]).toEqual([false, undefined]);
});

test.each([
  ["leak", "memory"],
  ["spin", "has not returned"],
])("watches that %s are stopped and reported, while other controllers' go on", async (rogue, cause) => {
  await provoke(rogue, rogue);
  expect(await greet(`during-${rogue}`)).toBe(`Hi during-${rogue}, from east`);
  await expect.poll(failure).toContain(cause);
  await kube.delete(CONFIG_MAPS, ref(rogue));
  expect(await deployed.findings()).toEqual(
    expect.arrayContaining([expect.stringMatching(`^watcher - the watches of rogue have stopped: .*${cause}`)]),
  );

  // The next thread lists afresh, so only a change after that is a hint.
  await provoke(`after-${rogue}`, "calm");
  await until(
    "its watches are back",
    async () => {
      await kube.patch(CONFIG_MAPS, ref(`after-${rogue}`), { metadata: { labels: { rogue: `calm-${Date.now()}` } } });
      return hasSeen(`after-${rogue}`);
    },
    { everyMs: 300 },
  );
});
