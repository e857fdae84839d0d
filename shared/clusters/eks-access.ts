// The way into an EKS cluster. The function signs in as its own role, which works only if the cluster's owner has let it in.
import { isDeepStrictEqual } from "node:util";
import { messageOf } from "../errors.ts";
import { type Address, withOverrides } from "../fleet/address.ts";
import { consentFor, planFor } from "../fleet/admission.ts";
import type { Credential, EksAccess } from "../fleet/credentials.ts";
import { sourcesOf } from "../fleet/description.ts";
import { eksToken } from "../fleet/eks-token.ts";
import { readClusterUid } from "../fleet/marker.ts";
import type { Member, Obstacle } from "../fleet/members.ts";
import { NotOurs, takeOwnership } from "../fleet/ownership.ts";
import { KubeClient } from "../kube/client.ts";
import { KubeError, NoAnswer } from "../kube/errors.ts";
import { kubernetes } from "../kube/transport.ts";
import { WATCHER } from "../names.ts";
import type { Context } from "../sdk/context.ts";
import type { EksCluster } from "./eks.ts";
import type { Upkeep } from "./upkeep.ts";

function addressIn({ endpoint, certificateAuthority }: EksCluster): Address | undefined {
  if (!endpoint?.startsWith("https://") || !certificateAuthority?.data) return undefined;
  return { server: endpoint, ca: Buffer.from(certificateAuthority.data, "base64").toString() };
}

/** Any function may have an access entry there. Admission finds out which do. */
const identitiesOf = ({ description }: Upkeep) => [
  ...description.controllers,
  ...sourcesOf(description).filter((name) => name === WATCHER),
];

async function signedIn<T>(
  { cluster, signal }: Context,
  address: Address,
  eks: EksAccess,
  use: (kube: KubeClient) => Promise<T>,
) {
  const transport = kubernetes.connect(withOverrides(address, cluster), () => eksToken(eks));
  try {
    return await use(new KubeClient((request) => transport.send({ ...request, signal })));
  } finally {
    void transport.close();
  }
}

/** Pins, marks and connects a discovered cluster, or says what keeps it out. */
export async function enterEks(
  upkeep: Upkeep,
  context: Context,
  member: Member,
  found: EksCluster,
): Promise<Obstacle | undefined> {
  const [{ deployment, description }, { cluster, config }] = [upkeep, context];
  const { groups, refusal } = planFor(description, member);
  if (refusal || groups.length === 0) return refusal ?? { problem: "no group selects it", fix: "correct its tags" };
  const endpoint = addressIn(found);
  if (!endpoint)
    return { problem: `EKS has no endpoint for it yet, and calls it ${found.status}`, fix: "wait until it is active" };
  if (found.accessConfig?.authenticationMode === "CONFIG_MAP")
    return {
      problem: "it takes no access entries",
      fix: "its owner sets its authentication mode to API_AND_CONFIG_MAP",
    };
  const eks = { cluster: member.eks ?? "", region: member.region ?? description.region ?? "" };
  const claimant = { config, owner: deployment.owner, table: deployment.table };
  try {
    const { uid } = await signedIn(context, endpoint, eks, (kube) =>
      takeOwnership(claimant, cluster.name, kube, endpoint, {}),
    );
    await deployment.credentials.write(cluster.name, {
      state: "connected",
      uid,
      endpoint,
      eks,
      identities: identitiesOf(upkeep),
    });
    return undefined;
  } catch (error) {
    const answer = messageOf(error).slice(0, 300);
    if (error instanceof NotOurs)
      return { problem: answer, fix: `run outboard connect --cluster ${cluster.name} --context CONTEXT` };
    if (!(error instanceof KubeError || error instanceof NoAnswer)) throw error;
    // Several calls go out at once, and the text must not depend on which of them fails first.
    const problem = error instanceof KubeError ? `it answers Outboard with ${error.code}` : "it does not answer";
    context.log.info("a discovered cluster cannot be used yet", { error: answer });
    return { problem, fix: consentFor(description, member, answer) };
  }
}

/** EKS rotates CAs. A new address is stored only once the pinned cluster has answered there. */
export async function refreshAddress(
  upkeep: Upkeep,
  context: Context,
  stored: Credential & { state: "connected" },
  found: EksCluster,
  isDiscovered: boolean,
): Promise<void> {
  const [{ credentials }, { cluster, log }] = [upkeep.deployment, context];
  const { server, ca } = stored.endpoint;
  const address = addressIn(found);
  const answersAt = (there: Address, eks: EksAccess) =>
    signedIn(context, there, eks, readClusterUid).then(
      (uid) => uid === stored.uid,
      () => false,
    );
  const hasMoved =
    address && stored.eks && !isDeepStrictEqual(address, { server, ca }) && (await answersAt(address, stored.eks));
  const next = {
    ...stored,
    ...(hasMoved && { endpoint: address }),
    ...(isDiscovered && { identities: identitiesOf(upkeep) }),
  };
  // The operator may have connected or disconnected it meanwhile.
  if (isDeepStrictEqual(next, stored) || (await credentials.read(cluster.name)).revision !== stored.revision) return;
  await credentials.writeWay(cluster.name, next);
  if (hasMoved) log.info("stored the endpoint and CA that EKS gives now");
}
