// A controller that stops raises an alarm, and nothing of its making is touched.
import { expect, test } from "vitest";
import { footprintsOf, mergeFootprints, parseFootprints, updateFootprints } from "../../shared/fleet/footprints.ts";
import { MARKER, readMarker } from "../../shared/fleet/marker.ts";
import { CONFIG_MAPS } from "../../shared/kube/resources.ts";
import { configOf, inline, ref } from "../support/inline.ts";
import { WIDGETS } from "../support/widgets.ts";

const holding = () => ({ reconcile() {}, finalize() {} });
const frozen = (sim) =>
  new Set(
    sim.telemetry.samples.flatMap(({ name, dimensions }) => (name === "ClusterFrozen" ? dimensions.Cluster : [])),
  );

test.each([
  ["its record", undefined],
  ["the stored credential, if it is from 0.2", null],
  ["the stored credential, if someone has garbled it", '{"../x": 1}'],
])(
  "the deployment that takes a controller out of a cluster raises the alarm, by the marker and %s",
  async (_, controllers) => {
    const { sim, west, add, ready } = await inline(holding, { clusters: { east: {}, west: {} } });
    await add("held", {}, { cluster: "west" });
    await sim.until(() => ready("held", "west"));
    await west.kube.patch(CONFIG_MAPS, MARKER, { data: { controllers } });
    await sim.sweep();
    expect(frozen(sim)).toEqual(new Set());
    west.calls = [];
    await sim.redeploy(configOf({ east: {}, west: undefined }), { connect: false });
    await sim.settle();
    expect([frozen(sim), west.writes]).toEqual([new Set(["west"]), []]);
    expect((await west.kube.get(WIDGETS, ref("held"))).metadata.finalizers).toEqual(["outboard.dev/inline"]);
  },
);

test("a controller that was connected ahead of its deployment counts as stopped only once it has run", async () => {
  const { sim, west } = await inline(holding, { clusters: { east: {}, west: undefined } });
  await updateFootprints(west.kube, (recorded) =>
    mergeFootprints(recorded, footprintsOf(sim.description.profiles[0], [])),
  );
  for (const [settings, expected] of [
    [undefined, []],
    [{}, []],
    [undefined, ["west"]],
  ]) {
    await sim.redeploy(configOf({ east: {}, west: settings }), { connect: false });
    await sim.settle();
    expect([...frozen(sim)]).toEqual(expected);
  }
});

test("a discovered cluster, for which nobody runs connect, gets its record too", async () => {
  const config = {
    discovery: { eks: { tag: "fleet=main" } },
    groups: [{ name: "prod", selector: "env=prod", inline: {} }],
  };
  const { sim } = await inline(holding, { clusters: {}, config });
  const found = sim.tag("found", { fleet: "main", env: "prod" });
  await sim.consent("found", ["prod"]);
  await sim.until(async () => (await sim.sweep()) ?? "inline" in ((await sim.member("found"))?.runs ?? {}), 60_000);
  expect(parseFootprints((await readMarker(found.kube)).controllers)).toMatchObject({
    inline: { finalizes: [{ kind: "Widget" }] },
  });
});
