// Keeps a ConfigMap for each person in a Greeting.
import { CONFIG_MAPS, customResource, defineController } from "outboard-k8s/controller";
import * as z from "zod";

export const GREETINGS = customResource({
  apiVersion: "example.com/v1",
  kind: "Greeting",
  plural: "greetings",
  spec: z.object({ people: z.array(z.string().regex(/^[a-z]+$/)).default([]) }),
  status: z.object({ greeted: z.int().optional() }),
});

export default defineController({
  name: "greetings",
  settings: z.object({ salute: z.string().default("Hello") }),
  for: GREETINGS,
  owns: [CONFIG_MAPS],

  children({ metadata, spec }, { observed, setStatus, settings }) {
    setStatus({ greeted: observed(CONFIG_MAPS).length });
    return spec.people.map((who) => ({
      apiVersion: "v1",
      kind: "ConfigMap",
      metadata: { name: `${metadata.name}-${who}` },
      data: { text: `${settings.salute} ${who}` },
    }));
  },
});
