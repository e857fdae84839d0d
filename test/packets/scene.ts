// Real packets: a client pod in east fetches a page through a Service's address, by each API.
import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import { MULTI_CLUSTER_SERVICES, SERVICES } from "../../functions/multi-cluster-service/resources.ts";
import { SERVICE_EXPORTS } from "../../functions/service-exports/resources.ts";
import { until } from "../../infra/testing/wait.ts";
import { World } from "../../infra/testing/world.ts";
import { ExportedService, SharedService } from "../support/shared-service.ts";
import { startNode, takeOverThisNamespace } from "./network.ts";

const NAMES = ["east", "west"];
const SELECTING = { spec: { selector: { app: "api" } } };
/** With two endpoints in the pool, one would miss them all once in a billion runs. */
const REQUESTS = 30;

takeOverThisNamespace();
const world = await new World().start(NAMES);
const nodes = [];
try {
  for (const name of NAMES) world.clusters[name].runControllerManager(["endpointslice-controller"]);
  for (const [i, name] of NAMES.entries()) nodes.push(await startNode(world.clusters[name], i + 1));
  const [east, west] = nodes;
  const config = {
    clusters: NAMES.map((name) => ({ name })),
    multiClusterService: { hub: "east", members: NAMES },
    serviceExports: { members: NAMES },
  };
  const deployed = await world.deploy(config, { direct: true });

  async function expectAnswers(what: string, address: string, expected: string[]) {
    let answers;
    const isSo = async () => {
      answers = await east.fetchFrom(address, REQUESTS);
      return isDeepStrictEqual(answers, expected);
    };
    await until(what, isSo, { timeoutMs: 60_000, everyMs: 200 }).catch(() => assert.deepEqual(answers, expected, what));
    console.log(`  ${what}: http://${address}/ from east gives ${answers.join(" and ")}`);
  }

  /** `owner` is the kind that takes the annotation, and `specIn` the clusters whose Service has the last word. */
  async function play(api, address: string, owner, specIn: string[]) {
    const prefer = (value) =>
      api.kube().patch(owner, api.ref, { metadata: { annotations: { "outboard.dev/prefer": value } } });
    const setReady = (status) => api.setPodStatus("east", "server", { conditions: [{ type: "Ready", status }] });
    await expectAnswers("Without a pod", address, ["no answer"]);
    await api.runPod("west", "server", west.serverIp);
    await expectAnswers("With a pod in west", address, ["west"]);
    await api.runPod("east", "server", east.serverIp);
    await expectAnswers("With one in east too", address, ["east", "west"]);
    await prefer("local");
    await expectAnswers("Local first", address, ["east"]);
    await setReady("False");
    await expectAnswers("East's pod fails", address, ["west"]);
    await setReady("True");
    await expectAnswers("It recovers", address, ["east"]);
    await prefer(null);
    await expectAnswers("One pool again", address, ["east", "west"]);
    for (const name of specIn)
      await api.kube(name).patch(SERVICES, api.ref, { spec: { trafficDistribution: "PreferClose" } });
    await expectAnswers("With trafficDistribution", address, ["east"]);
    assert.ok(
      (await api.addresses("east")).includes(west.serverIp),
      "it is the hints that keep west's endpoint unused",
    );
  }

  console.log("MultiClusterService");
  const shared = await new SharedService(world, "shared").share([], [], SELECTING);
  await play(shared, (await shared.service("east")).spec.clusterIP, MULTI_CLUSTER_SERVICES, ["east"]);

  console.log("ServiceExport");
  const exported = new ExportedService(world, "exported");
  for (const name of NAMES) await exported.exportFrom(name, SELECTING);
  await play(exported, (await exported.import("east")).spec.ips[0], SERVICE_EXPORTS, NAMES);

  assert.deepEqual(deployed.problems, []);
  console.log(`Every answer was as it should be, in ${Math.round(process.uptime())} s.`);
} finally {
  await Promise.all(nodes.map((node) => node.stop()));
  await world.stop();
}
process.exit();
