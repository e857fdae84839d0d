import assert from "node:assert/strict";
import { until } from "../../../infra/testing/wait.ts";
import { EVENTS } from "../../../shared/kube/resources.ts";
import { forwarded } from "../../support/forward.ts";
import type { Scene } from "../scene.ts";

const IMAGE = "spec.template.spec.containers.image";

export default {
  title: "Forward: a cluster's changes and Warnings on EventBridge",
  order: 70,

  prepare({ config }) {
    const rules = [
      { apiVersion: "apps/v1", kind: "Deployment", namespace: "default", labelSelector: "app=till", fields: [IMAGE] },
      { apiVersion: "v1", kind: "Event", namespace: "default", fieldSelector: "type=Warning,involvedObject.name=till" },
    ];
    config.clusters[1].forward = { rules };
  },

  async play({ world, deployed, say }) {
    const { west } = world.clusters;
    const imageIn = (fields) => fields?.spec.template.spec.containers[0].image;
    let shown = 0;
    async function show(...expected) {
      const event = await until("an event is published", () => forwarded(deployed)[shown]);
      const images = [event.previous, event.fields].map(imageIn).filter(Boolean).join(" -> ");
      const { kind, name } = event.object ?? event;
      shown++;
      say(`  ${event.is.padEnd(8)} ${event.cluster.name}  ${kind} ${name}  ${event.message ?? images}`);
      assert.deepEqual([event.is, event.message ?? images], expected);
    }

    await deployed.idle();
    say("Two rules in outboard.yaml, and no code. A Deployment is made, scaled (which no rule names) and upgraded:");
    await west.kubectl(["create", "deployment", "till", "--image", "till:1"]);
    await show("Created", "till:1");
    await west.kubectl(["scale", "deployment", "till", "--replicas", "3"]);
    await west.kubectl(["set", "image", "deployment/till", "till=till:2"]);
    await show("Updated", "till:1 -> till:2");

    say("A Warning is recorded:");
    const [namespace, message] = ["default", "the image till:2 was not found"];
    const involvedObject = { apiVersion: "apps/v1", kind: "Deployment", namespace, name: "till" };
    const metadata = { namespace, name: "till.1" };
    await west.kube.create(EVENTS, { metadata, type: "Warning", reason: "Failed", message, involvedObject });
    await show("Event", message);

    say("The Deployment is deleted while every hint is being lost. The next sweep makes up for that:");
    deployed.deliver = () => {};
    await west.kubectl(["delete", "deployment", "till"]);
    await deployed.idle();
    assert.equal(forwarded(deployed).length, shown);
    deployed.deliver = undefined;
    await deployed.sweep();
    await show("Deleted", "till:2");
  },
} satisfies Scene;
