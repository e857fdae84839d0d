import { isDeepStrictEqual } from "node:util";
import { until } from "../../../infra/testing/wait.ts";
import { ExportedService } from "../../support/shared-service.ts";
import type { Scene } from "../scene.ts";

const scene: Scene = {
  title: "ServiceExport: east and west export one Service, and each prefers its own pods",
  order: 61,
  prepare({ config }) {
    config.serviceExports = { members: ["east", "west"] };
  },
  async play({ world, say }) {
    const api = new ExportedService(world, "payments");
    const get = async (kinds) => say(await world.clusters.east.kubectl(["get", kinds, "-n", "payments"]));
    const show = async (...addresses) => {
      await until(`east has ${addresses}`, async () => isDeepStrictEqual(await api.addresses("east"), addresses));
      say(await world.clusters.east.kubectl(["get", "endpointslices", "-n", "payments", "-l", api.copySelector]));
    };

    say(
      "West exports a Service. East has only the namespace, and gets an import, an address for it and the endpoints:",
    );
    await api.createNamespace("east");
    await api.putSlice("west", "api", ["10.2.0.7"]);
    await api.exportFrom("west");
    await get("serviceimports,services");
    await show("10.2.0.7");

    say("East exports its own, with the annotation outboard.dev/prefer: local. Its clients now stay at home:");
    await api.putSlice("east", "api", ["10.1.0.7"]);
    await api.exportFrom("east", {}, { metadata: { annotations: { "outboard.dev/prefer": "local" } } });
    await get("serviceexports");
    await show("10.1.0.7");

    say("East loses its last endpoint, and fails over to west:");
    await api.putSlice("east", "api", []);
    await show("10.2.0.7");
  },
};

export default scene;
