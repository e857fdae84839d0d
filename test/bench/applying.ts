// The guide's controller with `reconcile` in place of `children`, so that a sweep has to read each object.
import { CONFIG_MAPS, defineController } from "outboard-k8s/controller";
import { GREETINGS } from "../../examples/greetings/greetings.ts";

export default defineController({
  name: "greetings",
  for: GREETINGS,
  owns: [CONFIG_MAPS],
  async reconcile({ metadata: { name }, spec }, { apply }) {
    await apply({ apiVersion: "v1", kind: "ConfigMap", metadata: { name }, data: { text: spec.people.join() } });
  },
});
