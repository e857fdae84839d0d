// A controller's unit tests: the real engine and watcher on clusters in memory, with a clock that the test advances.
import type { Resource } from "../../shared/kube/resources.ts";
import { groupOf } from "../../shared/kube/resources.ts";
import { type Simulation, simulate } from "./simulation/index.ts";
import type { TestConfig } from "./world.ts";

export interface SimulationOptions {
  /** The same seed gives the same order of events. The default is 1. */
  seed?: number;
  /** Custom kinds whose CRDs the controller does not bring. Every cluster serves them, with any fields. */
  kinds?: (Resource & { scope?: "Namespaced" | "Cluster" })[];
  /** Runs before any function does, for objects that are to exist already. */
  beforeStart?(simulation: Simulation): unknown;
}

/** Takes what `outboard.yaml` would hold. It ends the simulation before it, and resolves once all is at rest. */
export function startSimulation({ controllers, ...config }: TestConfig, options: SimulationOptions = {}) {
  const { seed, kinds = [], beforeStart } = options;
  return simulate({
    ...{ seed, config, controllers },
    beforeStart(simulation) {
      for (const { server } of Object.values(simulation.clusters))
        for (const kind of kinds) server.install(crdOf(kind));
      return beforeStart?.(simulation);
    },
  });
}

function crdOf({ apiVersion, kind, plural, scope = "Namespaced" }: Resource & { scope?: string }) {
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  const version = { name: apiVersion.split("/")[1], served: true, storage: true, subresources: { status: {} }, schema };
  const group = groupOf({ apiVersion });
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${plural}.${group}` },
    spec: { group, scope, names: { kind, plural }, versions: [version] },
  };
}
