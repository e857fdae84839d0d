// How the CLI learns what a function sees of a cluster. Each function answers for its own identity.

import pMap from "p-map";
import { messageOf } from "../errors.ts";
import { KubeClient } from "../kube/client.ts";
import type { RbacRule } from "../kube/rbac.ts";
import { resource } from "../kube/resources.ts";
import { HEALTH_CONTROLLER } from "../names.ts";
import { ClusterUnavailable, NoIdentity, type Unavailability } from "./connection.ts";
import { isExpiring } from "./credentials.ts";
import type { Deployment } from "./deployment.ts";
import { renewalRule } from "./token.ts";

/** The `resourceAttributes` of a SelfSubjectAccessReview. */
export interface Right {
  group: string;
  resource: string;
  subresource?: string | undefined;
  verb: string;
  namespace?: string | undefined;
  name?: string | undefined;
}

export interface ProbeRequest {
  probe: string;
  rights: Right[];
}

export type ProbeResult = ({ state: "reachable"; denied: Right[] } | { state: Unavailability; reason: string }) & {
  /** When the identity's token ends, if that is near or past. */
  expiring?: string | undefined;
  /** The marker's record of controllers. Only the `clusters` function gives it. */
  controllers?: string | undefined;
};

const REVIEWS = resource<{ status?: { allowed?: boolean } }>(
  "authorization.k8s.io/v1",
  "SelfSubjectAccessReview",
  "selfsubjectaccessreviews",
);

export async function probe(
  deployment: Deployment,
  { probe: cluster, rights: asked }: ProbeRequest,
): Promise<ProbeResult> {
  const config = await deployment.fleet(0);
  if (!config.clusters.some(({ name }) => name === cluster)) {
    return { state: "disconnected", reason: "the deployed configuration does not have it; deploy first" };
  }
  // A connection that remembers no earlier credential or failure.
  const connection = deployment.connect(cluster, config);
  let expiring: string | undefined;
  try {
    const credential = await connection.credential();
    const stored = credential.state === "connected" ? credential : undefined;
    if (isExpiring(credential)) expiring = stored?.expiresAt;
    const rights = [...asked, ...(stored?.tokenSeconds ? rightsIn(renewalRule(deployment.identity)) : [])];
    const { transport, marker } = await connection.verify(0);
    const kube = new KubeClient(transport.send);
    const isDenied = async (resourceAttributes: Right) =>
      !(await kube.create(REVIEWS, { metadata: {}, spec: { resourceAttributes } })).status?.allowed;
    const denied = await pMap(rights, isDenied, { concurrency: 4 });
    const controllers = deployment.identity === HEALTH_CONTROLLER ? marker.controllers : undefined;
    return { state: "reachable", denied: rights.filter((_, i) => denied[i]), expiring, controllers };
  } catch (error) {
    if (error instanceof ClusterUnavailable) return { state: error.state, reason: error.reason, expiring };
    return { state: error instanceof NoIdentity ? "disconnected" : "unreachable", reason: messageOf(error) };
  } finally {
    connection.close();
  }
}

export function rightsIn({ apiGroups, resources, verbs, resourceNames, namespace }: RbacRule): Right[] {
  return apiGroups.flatMap((group) =>
    resources.flatMap((path) => {
      const [resource = "", subresource] = path.split("/");
      const names = resourceNames ?? [undefined];
      return verbs.flatMap((verb) => names.map((name) => ({ group, resource, subresource, verb, namespace, name })));
    }),
  );
}

export function describeRights(rights: Right[]): string {
  const describe = ({ verb, resource, subresource, namespace }: Right) =>
    `${verb} ${resource}${subresource ? `/${subresource}` : ""}${namespace ? ` in ${namespace}` : ""}`;
  return [...new Set(rights.map(describe))].join(", ");
}
