// The files that `outboard new` writes.

export interface Names {
  /** The controller's. */
  name: string;
  /** The files' stem. */
  file: string;
  group: string;
  kind: string;
  plural: string;
}

export function scaffold(names: Names): Record<string, string> {
  return {
    [`${names.file}.ts`]: controller(names),
    [`${names.file}.crd.yaml`]: crd(names),
    [`${names.file}.test.ts`]: test(names),
  };
}

const controller = ({
  name,
  file,
  group,
  kind,
  plural,
}: Names) => `import { defineController, resource } from "outboard-k8s/controller";
import * as z from "zod/mini";

interface Fields {
  spec: { message: string };
  status?: { configMap?: string };
}

export const KIND = resource<Fields>("${group}/v1", "${kind}", "${plural}");

export default defineController({
  name: "${name}",
  // What a cluster may have under "${name}" in outboard.yaml.
  settings: z.object({ prefix: z._default(z.string(), "") }),
  crds: ["./${file}.crd.yaml"],
  for: KIND,
  owns: [{ apiVersion: "v1", kind: "ConfigMap", plural: "configmaps" }],

  // This runs whenever a ${kind} or its ConfigMap changes, and at each sweep. It must be safe to repeat.
  async reconcile({ metadata, spec }, { apply, setStatus, settings }) {
    const configMap = await apply({
      apiVersion: "v1",
      kind: "ConfigMap",
      metadata: { name: metadata.name },
      data: { message: settings.prefix + spec.message },
    });
    setStatus({ configMap: configMap.metadata.name });
  },
});
`;

const crd = ({ group, kind, plural }: Names) => `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ${plural}.${group}
spec:
  group: ${group}
  scope: Namespaced
  names: { kind: "${kind}", plural: "${plural}" }
  versions:
    - name: v1
      served: true
      storage: true
      # With a status, Outboard keeps a Ready condition in it.
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status' }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [message]
              properties:
                message: { type: string }
            status:
              type: object
              properties:
                configMap: { type: string }
`;

const test = ({ name, file, kind }: Names) => `import { CONFIG_MAPS } from "outboard-k8s/controller";
import { startWorld, until } from "outboard-k8s/testing";
import { afterAll, expect, test } from "vitest";
import { KIND } from "./${file}.ts";

// A real API server and DynamoDB Local. The first run downloads them.
const world = await startWorld(["dev"]);
afterAll(() => world.stop());

test("a ${kind} gets its ConfigMap", { timeout: 180_000 }, async () => {
  await world.deploy({
    controllers: [new URL("./${file}.ts", import.meta.url)],
    clusters: [{ name: "dev", ${name}: { prefix: "> " } }],
  });
  const { kube } = world.clusters.dev;
  const metadata = { namespace: "default", name: "first" };

  await kube.create(KIND, { metadata, spec: { message: "Hello" } });

  const configMap = await until("the ConfigMap exists", () => kube.get(CONFIG_MAPS, metadata));
  expect(configMap.data).toEqual({ message: "> Hello" });
  const status = await until("it has a status", async () => (await kube.get(KIND, metadata))?.status);
  expect(status).toMatchObject({ configMap: "first", conditions: [{ type: "Ready", status: "True" }] });
});
`;
