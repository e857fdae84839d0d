import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { SLICE_MARKS as MARKS } from "../../../functions/multi-cluster-service/resources.ts";
import { copyOf, immutableDifference, templateOf } from "../../../functions/multi-cluster-service/service-copy.ts";
import { originOf } from "../../../functions/service-sharing/metadata.ts";
import {
  copyBody,
  copyNames,
  isSource,
  paired,
  recalled,
  sourceName,
} from "../../../functions/service-sharing/slices.ts";
import { afterRepair, holdOn } from "../../../shared/kube/disputes.ts";

const isHeld = (...args) => holdOn(...args) !== undefined;
const REF = { namespace: "shop", name: "api" };

describe("slices", () => {
  const content = { addressType: "IPv4", ports: [], endpoints: [], headless: false };
  const source = (provider, name) => ({ provider, name, content });
  const copy = (from, choice = 0) => copyBody(MARKS, REF, copyNames(MARKS, from)[choice], from);

  test("two providers whose plain names clash each keep their own copy (M3)", () => {
    const [a, b] = [source("eu", "west-db"), source("eu-west", "db")];
    const copiesFor = (...copies) => paired(MARKS, [a, b], copies).pairs.map((pair) => pair.copy);
    expect(copyNames(MARKS, a)[0]).toBe(copyNames(MARKS, b)[0]);
    expect(copiesFor(copy(b, 1), copy(a))).toEqual([copy(a), copy(b, 1)]);
    expect(copiesFor(copy(b), copy(a, 1))).toEqual([copy(a, 1), copy(b)]);
    expect(copiesFor(copy(b))).toEqual([undefined, copy(b)]);
  });

  test("of two copies of one slice, the hashed one goes", () => {
    const a = source("west", "a");
    expect(paired(MARKS, [a], [copy(a, 1), copy(a)]).spare).toEqual([copy(a, 1)]);
  });

  test("a copy stands in for a provider that cannot be read, unless somebody has edited it", () => {
    const a = source("west", "a");
    expect(recalled(MARKS, "west", [copy(a, 1), copy(source("east", "b"))])).toEqual([a]);
    const edited = { ...copy(a), endpoints: [{ addresses: ["10.0.0.1"] }] };
    expect(recalled(MARKS, "west", [edited])).toMatchObject([{ name: "a", isUnverified: true }]);
  });

  test("every name is a valid one, and leads back to a source that has it", async () => {
    const name = fc
      .tuple(fc.integer({ min: 1, max: 251 }), fc.constantFrom(".", "-"))
      .map(([at, mark]) => `${"a".repeat(at)}${mark}`.padEnd(253, "b"));
    await fc.assert(
      fc.property(name, (name) => {
        const names = copyNames(MARKS, { provider: "west", name });
        expect(names).toEqual([expect.stringMatching(/^(?!.*(\.-|-\.))[a-z0-9.-]{1,252}[a-z0-9]$/)]);
        expect(copyNames(MARKS, { provider: "west", name: sourceName(MARKS, "west", names[0]) })).toContain(names[0]);
      }),
      { seed: 5, examples: [[`${"a".repeat(236)}.`.padEnd(253, "b")]] },
    );
  });

  test("a slice that only inherits the managed label from its Service is a source", () => {
    const labels = {
      "karmada.io/managed": "true",
      "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
    };
    expect([MARKS.isCopy({ labels }), isSource({ labels })]).toEqual([false, true]);
  });
});

describe("Services", () => {
  const base = {
    type: "ClusterIP",
    clusterIP: "10.96.0.5",
    clusterIPs: ["10.96.0.5"],
    ipFamilies: ["IPv4"],
    ipFamilyPolicy: "SingleStack",
  };
  const service = (spec = {}, metadata = {}) => ({
    metadata: { ...REF, uid: "1", ...metadata },
    spec: { ...base, ...spec },
  });
  const copy = (hub, existing?, origin?) => copyOf(templateOf(hub, "id"), REF, "lab", existing, origin);

  test("a member keeps its second family, and its load balancer class", () => {
    const hub = service({ type: "LoadBalancer", ipFamilyPolicy: "PreferDualStack" });
    const own = {
      ...hub.spec,
      ipFamilies: ["IPv4", "IPv6"],
      clusterIPs: ["10.96.0.5", "fd00::5"],
      loadBalancerClass: "x/nlb",
    };
    const first = copy(hub, service(own), "created");
    expect(first.spec).toEqual(own);
    expect(copy(hub, first, "created")).toEqual(first);
  });

  test("the traffic policy that came with external IPs stays with them", () => {
    const external = (ip) => service({ externalIPs: [ip], externalTrafficPolicy: "Cluster" });
    const policyIn = (member) => copy(external("192.0.2.1"), member).spec.externalTrafficPolicy;
    expect([undefined, service(), external("192.0.2.2")].map(policyIn)).toEqual([undefined, undefined, "Cluster"]);
  });

  test("being headless cannot be patched in or out (M8)", () => {
    const headless = service({ clusterIP: "None", clusterIPs: ["None"] });
    const difference = (hub, member) => immutableDifference(templateOf(hub, "id"), member);
    expect(difference(headless, service())).toBe("being headless");
    expect(difference(service(), headless)).toBe("being headless");
    expect(difference(headless, headless)).toBeUndefined();
  });

  test("a mark on the hub's Service cannot make a member's own Service ours to delete", () => {
    const hub = service({}, { annotations: { "outboard.dev/origin": "created lab/shop/api" } });
    expect(originOf(copy(hub, service()).metadata, "lab")).toBe("adopted");
  });
});

describe("a write that a member keeps undoing", () => {
  const repair = { cluster: "lab", job: "service", object: "Service api", intent: "a", fields: "x", message: "" };
  const after = (times, each = () => repair) =>
    Array.from({ length: times }, (_, i) => each(i)).reduce((holds, next) => afterRepair(holds, next, 0), []);

  test("is held back from the fourth time, and for twice as long after each further one", () => {
    expect([3, 4].map((times) => isHeld(after(times), repair, 0))).toEqual([false, true]);
    expect([29_999, 30_000].map((now) => isHeld(after(4), repair, now))).toEqual([true, false]);
    expect(afterRepair(after(4), repair, 30_000)).toMatchObject([{ until: 90_000 }]);
  });

  test("is not one that follows a change, however often", () => {
    const holds = after(10, (i) => ({ ...repair, intent: String(i) }));
    expect(isHeld(holds, { ...repair, intent: "9" }, 0)).toBe(false);
    expect(isHeld(after(4), { ...repair, intent: "b" }, 0)).toBe(false);
  });
});
