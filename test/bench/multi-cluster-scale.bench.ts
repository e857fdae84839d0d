// How the cost of sharing grows with the members and with the Services, and how soon local first fails over.
import { MULTI_CLUSTER_SERVICES } from "../../functions/multi-cluster-service/resources.ts";
import { until } from "../../infra/testing/wait.ts";
import { World } from "../../infra/testing/world.ts";
import { pause } from "../../shared/time.ts";
import { SharedService } from "../support/shared-service.ts";
import { IN_A_NAMESPACE, SharedFleet } from "./shared-fleet.ts";
import { type Figure, median } from "./stats.ts";

const NAMES = ["east", "west", "lab", "north", "south", "edge"];

async function members(fleet: SharedFleet): Promise<Figure[]> {
  const costs = [];
  for (const size of [2, 4, 6]) costs.push({ size, ...(await fleet.changes(NAMES.slice(0, size), 20, 10)) });
  const [two, four, six] = costs.map(({ requests }) => requests);
  return [
    ...costs.flatMap(({ size, requests, tableCalls }) => [
      { measure: `One slice change, ${size} members`, value: requests, unit: "requests" },
      { measure: `One slice change, ${size} members`, value: tableCalls, unit: "table calls" },
    ]),
    {
      measure: "Requests for members 5 and 6, over 3 and 4",
      value: (six - four) / (four - two),
      unit: "x",
      atMost: 1.25,
    },
  ];
}

/** From sending the loss of lab's last endpoint until a watch on lab shows west's. */
async function failover({ world, copies }: SharedFleet, restMs: number): Promise<Figure[]> {
  const api = await new SharedService(world, `failover-${restMs}`).share(["west"], ["lab"]);
  await api
    .kube()
    .patch(MULTI_CLUSTER_SERVICES, api.ref, { metadata: { annotations: { "outboard.dev/prefer": "local" } } });
  await api.putSlice("west", "a", ["10.2.0.1"]);
  const copy = () => copies.get(`lab/failover-${restMs}/west-a`);
  const times = [];
  for (let i = 0; i < 20; i++) {
    await until("lab has west's endpoint", copy);
    await api.putSlice("lab", "own", ["10.3.0.1"]);
    await until("lab has only its own", () => !copy());
    await pause(restMs);
    const started = performance.now();
    await api.putSlice("lab", "own", []);
    times.push((await until("lab fails over", copy, { everyMs: 10 })).at - started);
  }
  const measure = `Local first: failover ${restMs} ms after the last change`;
  return [
    { measure: `${measure}, median`, value: median(times), unit: "ms" },
    { measure: `${measure}, slowest of 20`, value: Math.max(...times), unit: "ms", atMost: 1000 },
  ];
}

/** Each request to lab takes three seconds, while west gets one change after another. */
async function slowMember(): Promise<Figure[]> {
  const names = NAMES.slice(0, 3);
  const world = await new World().start(names);
  try {
    await world.deploy({
      clusters: names.map((name) => ({ name })),
      multiClusterService: { hub: "east", members: names },
    });
    const api = await new SharedService(world, "slow").share([], []);
    world.clusters.lab.proxy.fault = () => pause(3000);
    const times = [];
    for (let i = 1; i <= 40; i++) {
      const started = performance.now();
      await api.putSlice("east", "a", [`10.1.0.${i}`]);
      await until("it arrives", async () => (await api.addresses("west"))[0] === `10.1.0.${i}`, { everyMs: 20 });
      times.push(performance.now() - started);
      await pause(300);
    }
    return [
      { measure: "One slice change beside a slow member, median", value: median(times), unit: "ms" },
      { measure: "The same, slowest of 40", value: Math.max(...times), unit: "ms", atMost: 2000 },
    ];
  } finally {
    await world.stop();
  }
}

async function sweeps(fleet: SharedFleet): Promise<Figure[]> {
  const sweep = async () => {
    const costs = [];
    for (let i = 0; i < 3; i++) costs.push(await fleet.cost(() => fleet.deployed.sweep()));
    return costs.sort((a, b) => a.functionSeconds - b.functionSeconds)[1];
  };
  await fleet.share("fleet-0", 10);
  const small = await sweep();
  for (let i = 1; i < 10; i++) await fleet.share(`fleet-${i}`, 10 + i);
  const large = await sweep();
  const figures = (what: string, unit: string, key: string): Figure[] => [
    { measure: `Sweep of ${IN_A_NAMESPACE} Services: ${what}`, value: small[key], unit },
    { measure: `Sweep of ${10 * IN_A_NAMESPACE} Services: ${what}`, value: large[key], unit },
    { measure: `Growth in ${what}`, value: large[key] / small[key], unit: "x", atMost: 11 },
  ];
  return [
    ...figures("function time", "s", "functionSeconds"),
    ...figures("API requests", "requests", "requests"),
    ...figures("table calls", "calls", "tableCalls"),
    { measure: "Writes to clusters by that sweep", value: large.kubeWrites, unit: "writes", atMost: 0 },
    { measure: "Writes to the table, its lease included", value: large.tableWrites, unit: "writes" },
  ];
}

export default async function (): Promise<Figure[]> {
  return [
    ...(await SharedFleet.run(World, NAMES, async (fleet) => [
      ...(await members(fleet)),
      ...(await failover(fleet, 300)),
      ...(await failover(fleet, 2100)),
    ])),
    ...(await slowMember()),
    ...(await SharedFleet.run(World, NAMES.slice(0, 3), sweeps)),
  ];
}
