import { expect, test } from "vitest";
import { multiClusterService } from "../../../functions/multi-cluster-service/controller.ts";
import { overlappingRanges } from "../../../functions/multi-cluster-service/overlap.ts";
import { loadConfig } from "../../../infra/config.ts";
import { configSchema } from "../../../shared/config/schema.ts";

const clusters = [{ name: "east" }, { name: "west" }, { name: "lab" }];

test("the documented network prevents the overlap that its clusters would have without it", () => {
  const config = loadConfig("docs/examples/multi-cluster-service.outboard.yaml");
  expect(overlappingRanges(config, ["east", "west"])).toEqual([]);
  config.clusters[1].podCidrs.network = undefined;
  expect(overlappingRanges(config, ["east", "west"])).toEqual(["east (10.128.0.0/12) and west (10.128.0.0/12)"]);
  expect(overlappingRanges(config, ["east"])).toEqual([]);
});

test.each([
  [{ hub: "north" }, 'no cluster is named "north"'],
  [{ hub: "east", members: [] }, "is empty"],
  [{ hub: "east", members: ["east", "wets"] }, 'no cluster is named "wets"'],
  [{ hub: "east", endpointExpiry: "soon" }, "a duration"],
])("%j is refused", (settings, message) => {
  const { error } = configSchema.safeParse({ clusters, multiClusterService: settings });
  expect(error.issues).toMatchObject([{ message: expect.stringContaining(message) }]);
});

test("the hub's Services cannot be deleted, and nothing can be created outside the members", () => {
  const config = configSchema.parse({ clusters, multiClusterService: { hub: "east", members: ["west"] } });
  const may = (verb) =>
    config.clusters.map((cluster) =>
      multiClusterService
        .rbac(cluster, config)
        .flatMap(({ resources, verbs }) => (verbs.includes(verb) ? resources : [])),
    );
  expect(may("create")).toEqual([[], ["services", "endpointslices", "namespaces"], []]);
  expect(may("delete")[0]).toEqual(["endpointslices"]);
});
