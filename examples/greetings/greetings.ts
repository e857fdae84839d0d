import { defineController } from "outboard-k8s/controller";
import * as z from "zod/mini";

export default defineController({
  name: "greetings",
  settings: z.object({ salute: z.string() }),
  crds: ["./greeting.crd.yaml"],
  for: { apiVersion: "example.com/v1", kind: "Greeting", plural: "greetings" },
  owns: [{ apiVersion: "v1", kind: "ConfigMap", plural: "configmaps" }],

  async reconcile(greeting, { apply, settings, cluster }) {
    await apply({
      apiVersion: "v1",
      kind: "ConfigMap",
      metadata: { name: greeting.metadata.name },
      data: { text: `${settings.salute} ${greeting.spec.who}, from ${cluster.name}` },
    });
  },
});
