// Where endpoints may go: into whose Service, at which address, and behind which port.
import { describe, expect, test } from "vitest";
import { standingOf } from "../../../functions/multi-cluster-service/consent.ts";
import { adapted, exposed, merge } from "../../../functions/service-exports/merge.ts";
import {
  addressesOfNode,
  addressesOfPod,
  hostAt,
  needsEveryPod,
  occupantsOf,
} from "../../../functions/service-sharing/overlap.ts";

const HTTP = { name: "http", protocol: "TCP", port: 80 };

describe("a member's own Service", () => {
  const hub = { labels: {}, annotations: {}, spec: { ports: [HTTP] } };
  const own = (spec = {}, metadata = {}) => ({ metadata, spec: { ports: [HTTP], ...spec } });
  const consent = { annotations: { "outboard.dev/adopt": "multiClusterService" } };

  test.each([
    [{ ports: [{ ...HTTP, port: 81 }] }, "lacks the port 80/TCP named http"],
    [{ ports: [{ ...HTTP, name: "web" }] }, "lacks the port"],
    [{ ports: [{ ...HTTP, protocol: "UDP" }] }, "lacks the port"],
    [{ clusterIP: "None" }, "is headless"],
    [{ type: "ExternalName" }, "is an ExternalName"],
  ])("with %j is refused without consent, whoever has marked it", (spec, cause) => {
    const refused = { is: "refused", cause: expect.stringContaining(cause) };
    expect(standingOf(hub, own(spec))).toEqual(refused);
    expect(standingOf(hub, own(spec), "adopted")).toEqual(refused);
    expect(standingOf(hub, own(spec, { labels: { "karmada.io/managed": "true" } }))).toEqual(refused);
    expect(standingOf(hub, own(spec, { annotations: { "outboard.dev/adopt": "false" } }))).toEqual(refused);
    expect([standingOf(hub, own(spec, consent)).is, standingOf(hub, own(spec), "created").is]).toEqual([
      "copy",
      "copy",
    ]);
  });

  test("fits neither a hub's ExternalName nor a Service that the hub lacks", () => {
    const templates = [hub, { ...hub, spec: { type: "ExternalName" } }, undefined];
    expect(templates.map((template) => standingOf(template, own()).is)).toEqual(["own", "refused", "refused"]);
  });
});

describe("an address", () => {
  const node = (podCIDRs, address = "192.168.0.1") =>
    addressesOfNode({
      metadata: { name: "n" },
      spec: { podCIDRs },
      status: { addresses: [{ address }, { address: "n.internal" }] },
    });
  const pod = (ips, spec = {}, phase = "Running") =>
    addressesOfPod({ spec: { nodeName: "n", ...spec }, status: { phase, podIPs: ips.map((ip) => ({ ip })) } });
  const nodes = [node(["10.244.0.0/24"])];

  test("is taken by a Node, or by a live pod in either family however it is spelt", () => {
    const occupantOf = occupantsOf(nodes, [pod(["10.9.0.1", "fd00::1"])]);
    expect(["192.168.0.1", "10.9.0.1", "fd00:0::01", "10.9.0.2", "n.internal"].map(occupantOf)).toEqual([
      "Node n",
      "a pod",
      "a pod",
      undefined,
      undefined,
    ]);
    expect(pod(["10.9.0.1"], {}, "Failed")).toBeUndefined();
  });

  test("in a podCIDR is taken only where pods really use those, and the rest of a shared range is free", () => {
    const onHost = pod(["192.168.0.1"], { hostNetwork: true });
    const using = occupantsOf(nodes, [pod(["10.244.0.1"]), onHost, onHost]);
    expect(["10.244.0.9", "10.244.1.9"].map(using)).toEqual(["the podCIDR of Node n", undefined]);
    const ignoring = occupantsOf(nodes, [pod(["10.244.0.1"]), pod(["10.244.7.1"]), pod(["10.244.8.1"])]);
    expect(["10.244.0.9", "10.244.7.1"].map(ignoring)).toEqual([undefined, "a pod"]);
  });

  test("is looked for in every pod if a Node points to it, or a pod could have it as its second", () => {
    const needs = (nodes) =>
      ["10.244.0.9", "192.168.0.1", "10.9.0.1", "fd00:9::1"].map((each) => needsEveryPod(nodes, hostAt(each)));
    expect(needs(nodes)).toEqual([true, true, false, false]);
    expect(needs([node(["10.244.0.0/24", "fd00::/64"])])).toEqual([true, true, false, true]);
  });
});

describe("an exported port", () => {
  const exportOf = (cluster, ...ports) => ({ cluster, created: "", properties: { ports } });
  const source = (...ports) => ({ provider: "b", name: "s", content: { ports } });
  const other = { ...HTTP, port: 9090 };

  test("is fed by the port of that protocol and number, whatever its name", () => {
    const merged = merge([exportOf("a", HTTP), exportOf("b", other, { ...HTTP, name: "web" })]);
    const given = source({ name: "http", port: 1 }, { name: "web", port: 2 });
    expect(adapted(given, merged).content.ports).toEqual([{ name: "http", port: 2 }]);
  });

  test("is not fed by what an unreachable exporter gave when its name meant another number", () => {
    const remembered = source({ name: "http", port: 1 });
    const portsBeside = (oldest) =>
      exposed(remembered, merge([exportOf("a", oldest), exportOf("b", other)])).content.ports;
    expect([portsBeside(other), portsBeside(HTTP)]).toEqual([remembered.content.ports, []]);
  });
});
