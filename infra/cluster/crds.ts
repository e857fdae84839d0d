// The CRDs that controllers bring.

import { statSync } from "node:fs";
import type { V1CustomResourceDefinition, V1JSONSchemaProps } from "@kubernetes/client-node";
import { getOrCreate } from "../../shared/collections.ts";
import { readText } from "../../shared/config/text-file.ts";
import { KUBERNETES_YAML, parseYaml } from "../../shared/config/yaml.ts";
import { messageOf } from "../../shared/errors.ts";
import { groupOf } from "../../shared/kube/resources.ts";
import { listFor } from "../../shared/sdk/definition.ts";
import { blame, fileOf } from "../controllers/registry.ts";
import type { Manifest } from "./manifests.ts";
import type { Running } from "./profile.ts";

/** On our CRDs, whoever applies them. Upstream's have the same names. */
export const CRD_LABELS = { "outboard.dev/crd": "true" };

export type Crd = Manifest & Pick<V1CustomResourceDefinition, "spec">;

const CONDITIONS: V1JSONSchemaProps = {
  type: "array",
  items: {
    type: "object",
    required: ["type", "status", "reason", "message", "lastTransitionTime"],
    properties: {
      type: { type: "string" },
      status: { type: "string" },
      reason: { type: "string" },
      message: { type: "string" },
      lastTransitionTime: { type: "string", format: "date-time" },
      observedGeneration: { type: "integer", format: "int64" },
    },
  },
};

const parsed = new Map<string, Crd[]>();

export function crdsOf(running: Running): Crd[] {
  if (running.canary) return crdsOf(running.canary);
  const { controller, enabled } = running;
  return listFor(controller.crds, enabled).flatMap((path) => {
    const file = fileOf(running, path);
    try {
      return getOrCreate(parsed, [file, statSync(file).mtimeMs, controller.for?.plural].join(), () =>
        read(file).map((crd) => (isFor(running, crd) ? withConditions(crd) : crd)),
      );
    } catch (error) {
      throw blame(running, `${path}: ${messageOf(error)}`);
    }
  });
}

/** The controller's own CRD for the kind that it reconciles, if it brings one. */
export function ownCrd(running: Running): { hasStatus: boolean } | undefined {
  const kind = running.controller.for;
  const crd = crdsOf(running).find((each) => isFor(running, each));
  if (!kind || !crd) return undefined;
  const version = crd.spec.versions.find(({ name, served }) => served && kind.apiVersion.endsWith(`/${name}`));
  if (version && crd.spec.names.plural === kind.plural)
    return { hasStatus: version.subresources?.status !== undefined };
  throw blame(
    running,
    `for names ${kind.plural} of ${kind.apiVersion}, which its CRD ${crd.metadata.name} does not serve`,
  );
}

function isFor({ controller: { for: kind } }: Running, { spec }: Crd): boolean {
  return kind !== undefined && spec.group === groupOf(kind) && spec.names.kind === kind.kind;
}

function read(file: string): Crd[] {
  const crds = parseYaml(readText(file, KUBERNETES_YAML.maxBytes), KUBERNETES_YAML) as Partial<Crd>[];
  const isCrd = ({ apiVersion, kind, metadata, spec }: Partial<Crd>) =>
    apiVersion === "apiextensions.k8s.io/v1" &&
    kind === "CustomResourceDefinition" &&
    metadata?.name &&
    spec?.names &&
    Array.isArray(spec.versions);
  if (crds.length === 0 || !crds.every(isCrd))
    throw new Error("it must hold CustomResourceDefinitions of apiextensions.k8s.io/v1, and nothing else");
  return (crds as Crd[]).map((crd) => ({
    ...crd,
    metadata: { ...crd.metadata, labels: { ...crd.metadata.labels, ...CRD_LABELS } },
  }));
}

/** The API server would silently drop a `Ready` condition that the schema has no place for. */
function withConditions(given: Crd): Crd {
  const crd = structuredClone(given);
  for (const { subresources, schema } of crd.spec.versions) {
    const root = schema?.openAPIV3Schema;
    if (!subresources?.status || !root) continue;
    const keepsAll = "x-kubernetes-preserve-unknown-fields" in root && { "x-kubernetes-preserve-unknown-fields": true };
    const status = root.properties?.status ?? { type: "object", ...keepsAll };
    root.properties = {
      ...root.properties,
      status: { ...status, properties: { conditions: CONDITIONS, ...status.properties } },
    };
  }
  return crd;
}
