import { expect, test } from "vitest";
import multiClusterService from "../../../functions/multi-cluster-service/controller.ts";
import { namespaceRefusal } from "../../../functions/service-sharing/settings.ts";
import { overlappingRanges } from "../../../functions/service-sharing/warnings.ts";
import { loadConfig, parseConfig } from "../../../infra/config.ts";

const clusters = [{ name: "east" }, { name: "west" }, { name: "lab" }];

test("the documented network prevents the overlap that its clusters would have without it", () => {
  const config = loadConfig("docs/examples/multi-cluster-service.outboard.yaml");
  expect(overlappingRanges(config, ["east", "west"])).toEqual([]);
  const apart = { clusters: structuredClone(config.clusters) };
  apart.clusters[1].podCidrs.network = undefined;
  expect(overlappingRanges(apart, ["east", "west"])).toEqual(["east (10.128.0.0/12) and west (10.128.0.0/12)"]);
  expect(overlappingRanges(apart, ["east"])).toEqual([]);
});

test("overlapping ranges are found however they nest, and each is named with one other", () => {
  const pairsOf = (...ranges) => {
    const clusters = ranges.map(([range, network], i) => ({
      name: `c${i}`,
      podCidrs: { clusterCidrs: [range], network },
    }));
    return overlappingRanges(
      { clusters },
      clusters.map(({ name }) => name),
    ).map((pair) => pair.match(/c\d+/g).join());
  };
  const nested = [
    ["10.2.0.0/16", "b"],
    ["10.0.0.0/8", "a"],
    ["10.1.0.0/16", "a"],
    ["10.2.1.0/24", "a"],
    ["11.0.0.0/8", "b"],
  ];
  expect(pairsOf(...nested)).toEqual(["c1,c0", "c0,c3"]);
  expect(pairsOf(...Array(1000).fill(["10.244.0.0/16"]))).toHaveLength(999);
});

test.each([
  [{ hub: "north", members: ["east"] }, 'no cluster is named "north"'],
  [{ hub: "east", members: [] }, "is empty"],
  [{ hub: "east", members: ["east", "wets"] }, 'no cluster is named "wets"'],
  [{ hub: "east", members: ["east"], namespaces: ["*-prod"] }, "a namespace, or the start of one followed by *"],
  [{ hub: "east", members: ["east"], endpointExpiry: "soon" }, "a duration"],
])("%j is refused", (settings, message) => {
  expect(() => parseConfig({ clusters, multiClusterService: settings }, "outboard.yaml")).toThrow(message);
});

test.each([
  ["multiClusterService", { hub: "east" }],
  ["serviceExports", {}],
  ["serviceExports", null],
])("%s: %j is refused, since no cluster is a member by default", (key, settings) => {
  expect(() => parseConfig({ clusters, [key]: settings }, "outboard.yaml")).toThrow(
    new RegExp(`${key}\\.members:? is missing`),
  );
});

test.each([
  [undefined, ["shop", "shop-eu", "kubeflow"]],
  [
    ["*", "kube-system"],
    ["shop", "shop-eu", "kubeflow", "kube-system"],
  ],
  [["shop"], ["shop"]],
  [
    ["shop*", "kube*"],
    ["shop", "shop-eu", "kubeflow"],
  ],
  [["kube-*"], ["kube-system", "kube-public"]],
])("with namespaces %j, these may share: %j", (namespaces, allowed) => {
  const all = ["shop", "shop-eu", "kubeflow", "kube-system", "kube-public"];
  expect(all.filter((name) => !namespaceRefusal(name, { namespaces }))).toEqual(allowed);
});

test("the hub's Services cannot be deleted, and nothing can be created outside the members", () => {
  const config = parseConfig({ clusters, multiClusterService: { hub: "east", members: ["west"] } }, "outboard.yaml");
  const may = (verb) =>
    config.clusters.map((cluster) =>
      multiClusterService
        .rbac({ cluster, config })
        .flatMap(({ resources, verbs }) => (verbs.includes(verb) ? resources : [])),
    );
  expect(may("create")).toEqual([[], ["services", "endpointslices", "namespaces"], []]);
  expect(may("delete")[0]).toEqual(["endpointslices"]);
});
