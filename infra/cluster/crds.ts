// The CRDs that controllers bring.

import { statSync } from "node:fs";
import type { V1CustomResourceDefinition, V1JSONSchemaProps } from "@kubernetes/client-node";
import { getOrCreate } from "../../shared/collections.ts";
import { readText } from "../../shared/config/text-file.ts";
import { KUBERNETES_YAML, parseYaml } from "../../shared/config/yaml.ts";
import { messageOf } from "../../shared/errors.ts";
import { groupOf } from "../../shared/kube/resources.ts";
import { type CustomResource, isCustom } from "../../shared/sdk/custom-resource.ts";
import { listFor } from "../../shared/sdk/definition.ts";
import { blame, fileOf, type Registered } from "../controllers/registry.ts";
import { crdFor } from "./custom-resource.ts";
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

/** Only a project that publishes its CRDs has these on them. */
const PUBLISHERS_MARKS = /^(api-approved\.kubernetes\.io|controller-gen\.kubebuilder\.io\/version)$/;

interface Bundle {
  crds: Crd[];
  /** The file's other objects, by kind and name. */
  skipped: string[];
}

const parsed = new Map<string, Bundle>();
const generated = new WeakMap<CustomResource["definition"], Crd>();

export function crdsOf(running: Running): Crd[] {
  if (running.canary) return crdsOf(running.canary);
  const crds = [...customCrdsOf(running), ...bundlesOf(running).flatMap(({ crds }) => crds)];
  const twice = crds.find(({ metadata }, i) => crds.findIndex((each) => each.metadata.name === metadata.name) < i);
  if (twice) throw blame(running, `it brings the CRD ${twice.metadata.name} twice; keep one`);
  return crds;
}

/** What its files hold besides CRDs. None of that is installed. */
export const skippedBy = (running: Running) => bundlesOf(running).flatMap(({ skipped }) => skipped);

function bundlesOf(running: Running): Bundle[] {
  const { controller, enabled } = running;
  return listFor(controller.crds, enabled).map((path) => {
    const file = fileOf(running, path);
    try {
      return getOrCreate(parsed, [file, statSync(file).mtimeMs, controller.for?.plural].join(), () => {
        const { crds, skipped } = read(file);
        return {
          crds: crds.map((crd) => (isFor(running, crd) && isOwnWork(crd) ? withConditions(crd) : crd)),
          skipped,
        };
      });
    } catch (error) {
      throw blame(running, `${path}: ${messageOf(error)}`);
    }
  });
}

function customCrdsOf({ controller: { for: own, owns = [] } }: Registered): Crd[] {
  const definitions = new Set([...(own ? [own] : []), ...owns].filter(isCustom).map(({ definition }) => definition));
  return [...definitions].map((definition) => {
    const crd = generated.get(definition) ?? labelled(withConditions(crdFor(definition())));
    generated.set(definition, crd);
    return crd;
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

function read(file: string): Bundle {
  const documents = parseYaml(readText(file, KUBERNETES_YAML.maxBytes), KUBERNETES_YAML) as (Partial<Crd> | null)[];
  const { crds = [], others = [] } = Object.groupBy(documents, (each) =>
    each?.kind === "CustomResourceDefinition" ? "crds" : "others",
  );
  const isWhole = (crd: Partial<Crd> | null) =>
    crd?.apiVersion === "apiextensions.k8s.io/v1" &&
    crd.metadata?.name &&
    crd.spec?.names &&
    Array.isArray(crd.spec.versions);
  if (crds.length === 0 || !crds.every(isWhole) || !others.every((each) => each?.kind))
    throw new Error("it must hold CustomResourceDefinitions of apiextensions.k8s.io/v1");
  return {
    crds: (crds as Crd[]).map(labelled),
    skipped: others.map((each) => `${each?.kind} ${each?.metadata?.name ?? ""}`.trim()),
  };
}

function labelled(crd: Crd): Crd {
  return { ...crd, metadata: { ...crd.metadata, labels: { ...crd.metadata.labels, ...CRD_LABELS } } };
}

/** Someone else's CRD is installed as it was published. */
function isOwnWork({ metadata, spec }: Crd): boolean {
  const isDemanding = spec.versions.some(({ schema }) => schema?.openAPIV3Schema?.properties?.status?.required?.length);
  return !isDemanding && !Object.keys(metadata.annotations ?? {}).some((key) => PUBLISHERS_MARKS.test(key));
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
