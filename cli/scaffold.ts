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
    [`${names.file}.test.ts`]: test(names),
  };
}

/** For editors and `tsc`. Outboard compiles the controllers itself. */
export const TSCONFIG = {
  compilerOptions: {
    target: "esnext",
    module: "preserve",
    types: ["node"],
    strict: true,
    allowImportingTsExtensions: true,
    skipLibCheck: true,
    noEmit: true,
  },
  include: ["controllers"],
};

const controller = ({ name, group, kind, plural }: Names) => `\
import { CONFIG_MAPS, customResource, defineController } from "outboard-k8s/controller";
import * as z from "zod";

// This gives both the CRD and the types of spec and status.
export const KIND = customResource({
  apiVersion: "${group}/v1",
  kind: "${kind}",
  plural: "${plural}",
  spec: z.object({ message: z.string() }),
  status: z.object({ configMaps: z.int() }),
});

export default defineController({
  name: "${name}",
  // What a cluster may have under "${name}" in outboard.yaml.
  settings: z.object({ prefix: z.string().default("") }),
  for: KIND,
  owns: [CONFIG_MAPS],

  // Return all that should exist for a ${kind}. A child that is no longer returned is deleted.
  children({ metadata, spec }, { observed, setStatus, settings }) {
    setStatus({ configMaps: observed(CONFIG_MAPS).length });
    return [
      {
        apiVersion: "v1",
        kind: "ConfigMap",
        metadata: { name: metadata.name },
        data: { message: settings.prefix + spec.message },
      },
    ];
  },
});
`;

const test = ({ name, file, kind }: Names) => `\
import { CONFIG_MAPS } from "outboard-k8s/controller";
import { startSimulation } from "outboard-k8s/testing";
import { expect, test } from "vitest";
import { KIND } from "./${file}.ts";

test("a ${kind} gets its ConfigMap", async () => {
  // The cluster is in memory, and time passes only when the test says so.
  const simulation = await startSimulation({
    controllers: [new URL("./${file}.ts", import.meta.url)],
    clusters: [{ name: "dev", ${name}: { prefix: "> " } }],
  });
  const { kube } = simulation.cluster("dev");
  const metadata = { namespace: "default", name: "first" };

  await kube.create(KIND, { metadata, spec: { message: "Hello" } });
  await simulation.settle();

  expect((await kube.get(CONFIG_MAPS, metadata))?.data).toEqual({ message: "> Hello" });
  const { status } = (await kube.get(KIND, metadata)) ?? {};
  expect(status).toMatchObject({ configMaps: 1, conditions: [{ type: "Ready", status: "True" }] });
});
`;
