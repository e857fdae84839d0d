// The greetings example: how soon a change reaches its child, and what the runtime writes to the table for that.
import pMap from "p-map";
import { follow, startWorld, until } from "../../infra/testing/index.ts";
import { CONFIG_MAPS, pause, resource } from "../../shared/sdk.ts";
import { names } from "../support/ipam.ts";
import { type Figure, median, percentile } from "./stats.ts";

const [WARM_UP, EDITS, OBJECTS] = [50, 100, 500];
const GREETINGS = resource("example.com/v1", "Greeting", "greetings");
const ref = (name) => ({ namespace: "default", name });

export default async function (): Promise<Figure[]> {
  const world = await startWorld(["east"]);
  const { east } = world.clusters;
  const seen = new Map();
  const stop = await follow(east, CONFIG_MAPS, (_, { data }) => seen.set(data?.text, performance.now()));
  const greeted = (who) => until(`${who} is greeted`, () => seen.get(`Hello ${who}, from east`), { everyMs: 20 });
  try {
    const controllers = [new URL("../../examples/greetings/greetings.ts", import.meta.url)];
    const deployed = await world.deploy(
      { controllers, clusters: [{ name: "east", greetings: { salute: "Hello" } }] },
      { direct: true },
    );
    const own = (operation) =>
      deployed.calls.filter((call) => call.caller === "greetings" && operation.test(call.operation)).length;
    async function writesFor(work) {
      await deployed.idle();
      [deployed.calls, deployed.samples] = [[], []];
      await work();
      await deployed.idle();
      return own(/^(PutItem|DeleteItem|TransactWriteItems)$/) / deployed.total("KeysReconciled");
    }

    await east.kube.create(GREETINGS, { metadata: ref("edited"), spec: { who: "nobody" } });
    const times = [];
    const editing = await writesFor(async () => {
      for (const who of names("guest", WARM_UP + EDITS)) {
        await pause(150);
        const start = performance.now();
        await east.kube.patch(GREETINGS, ref("edited"), { spec: { who } });
        times.push((await greeted(who)) - start);
      }
    });

    const start = performance.now();
    await pMap(names("many", OBJECTS), (who) => east.kube.create(GREETINGS, { metadata: ref(who), spec: { who } }), {
      concurrency: 16,
    });
    const burst = Math.max(...(await Promise.all(names("many", OBJECTS).map(greeted)))) - start;
    const sweeping = await writesFor(() => deployed.sweep());
    return [
      { measure: "Change to child, median", value: median(times.slice(WARM_UP)), unit: "ms", atMost: 60 },
      { measure: "Change to child, p95", value: percentile(times.slice(WARM_UP), 0.95), unit: "ms" },
      { measure: "Table writes for each reconcile", value: editing, unit: "", atMost: 2 },
      { measure: `${OBJECTS} new objects, until each has its child`, value: burst / 1000, unit: "s" },
      { measure: "Table writes for each unchanged object in a sweep", value: sweeping, unit: "" },
    ];
  } finally {
    stop();
    await world.stop();
  }
}
