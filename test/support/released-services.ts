// Puts back what the first release's MultiClusterService controller left in three clusters and the table.

import { readFileSync } from "node:fs";
import { unmarshall } from "@aws-sdk/util-dynamodb";
import { parse } from "yaml";
import { MULTI_CLUSTER_SERVICES, SERVICES, SLICES } from "../../functions/multi-cluster-service/resources.ts";
import { packagePath } from "../../infra/root.ts";
import { SharedService } from "./shared-service.ts";

const KINDS = { Service: SERVICES, EndpointSlice: SLICES, MultiClusterService: MULTI_CLUSTER_SERVICES };

const readReleased = () => readFileSync(packagePath("test/fixtures/format-1/multi-cluster-service.json"), "utf8");

export async function restoreReleased(world) {
  let text = readReleased();
  const released = () => JSON.parse(text, (key, value) => (key === "B" ? Buffer.from(value, "base64") : value));
  const { east } = world.clusters;
  const crd = readFileSync(packagePath("functions/multi-cluster-service/multiclusterservice.crd.yaml"), "utf8");
  east.server.install(parse(crd));

  const restored = [];
  // The hub comes first, since copies name the UIDs of its Services.
  for (const cluster of ["east", "west", "lab"]) {
    for (const { metadata, status, ...fields } of released().clusters[cluster].objects) {
      const { uid, resourceVersion, ...kept } = metadata;
      const kind = KINDS[fields.kind];
      const object = await new SharedService(world, metadata.namespace).create(cluster, kind, {
        ...fields,
        metadata: kept,
      });
      if (kind === MULTI_CLUSTER_SERVICES) await east.kube.patch(kind, metadata, { status }, { subresource: "status" });
      else restored.push({ cluster, kind, object });
      if (kind === SERVICES) text = text.replaceAll(uid, object.metadata.uid);
    }
  }

  return {
    messages: released().messages,
    restoreItems: () => world.restore(released().items.map((item) => unmarshall(item))),
    remainingItems: () => world.items().filter(({ pk }) => /^mcs#(plans|reports|slices|dry)/.test(pk)),
    /** What has become of each Service and slice that is no longer as it was. */
    async changed() {
      const changes = {};
      for (const { cluster, kind, object } of restored) {
        const { name, uid, resourceVersion } = object.metadata;
        const now = (await world.clusters[cluster].kube.get(kind, object.metadata))?.metadata;
        if (now?.resourceVersion === resourceVersion) continue;
        changes[`${cluster} ${kind.kind} ${name}`] = !now ? "deleted" : now.uid === uid ? "updated" : "remade";
      }
      return changes;
    },
  };
}
