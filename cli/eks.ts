// The access entries that let each function's role into an EKS cluster.
import { CreateAccessEntryCommand, DeleteAccessEntryCommand, EKSClient } from "@aws-sdk/client-eks";
import { eksGroupOf } from "../infra/cluster/manifests.ts";
import { errorName, withDeadlines } from "../shared/aws/client.ts";
import type { ClusterConfig } from "../shared/config/schema.ts";
import type { EksAccess, Stored } from "../shared/fleet/credentials.ts";
import { accountOf } from "../shared/names.ts";
import { say } from "../shared/terminal.ts";
import { roleOf } from "./functions.ts";
import { identityOf, type Target } from "./target.ts";

export class AccessEntries {
  readonly access: EksAccess;
  readonly #target: Target;
  readonly #cluster: ClusterConfig;
  readonly #client: EKSClient;

  private constructor(target: Target, cluster: ClusterConfig, access: EksAccess) {
    this.access = access;
    this.#target = target;
    this.#cluster = cluster;
    this.#client = new EKSClient(withDeadlines({ ...target.aws, region: access.region }, 20_000));
  }

  /** Undefined where functions sign in with tokens. */
  static async of(target: Target, cluster: ClusterConfig): Promise<AccessEntries | undefined> {
    if (!cluster.eks || target.local) return undefined;
    return new AccessEntries(target, cluster, {
      cluster: cluster.eks,
      region: cluster.region ?? (await identityOf(target)).region,
    });
  }

  /** Gives each identity's function its entry, and returns what to store for it. */
  async create(identities: readonly string[]): Promise<Stored["proofs"]> {
    const proofs: Stored["proofs"] = {};
    for (const identity of identities) {
      const principal = await roleOf(this.#target, identity);
      await this.#set(principal, eksGroupOf(identity));
      proofs[identity] = { principal };
    }
    return proofs;
  }

  /** Deletes the entries that were made for a stored credential, except those that are still in use. */
  async delete({ credential, proofs }: Stored, inUse: Stored["proofs"] = {}): Promise<void> {
    if (credential.state !== "connected" || credential.eks?.cluster !== this.access.cluster) return;
    const kept = Object.values(inUse).map(({ principal }) => principal);
    for (const principal of [credential.eks.roleArn, ...Object.values(proofs).map((proof) => proof.principal)]) {
      if (principal && !kept.includes(principal)) await this.#set(principal, undefined);
    }
  }

  async #set(principalArn: string, group: string | undefined): Promise<void> {
    const { cluster: clusterName, region } = this.access;
    const { name, roleArn } = this.#cluster;
    // The operator's credentials are the deployment's account's.
    if (roleArn && accountOf(roleArn) !== accountOf(principalArn)) {
      const what = `--region ${region} --cluster-name ${clusterName} --principal-arn ${principalArn}`;
      const command = group
        ? `create-access-entry ${what} --kubernetes-groups ${group}`
        : `delete-access-entry ${what}`;
      return say(`${name}: unless that is done, run this in the cluster's account:\n  aws eks ${command}`);
    }
    try {
      if (group)
        await this.#client.send(new CreateAccessEntryCommand({ clusterName, principalArn, kubernetesGroups: [group] }));
      else await this.#client.send(new DeleteAccessEntryCommand({ clusterName, principalArn }));
    } catch (error) {
      if (errorName(error) !== (group ? "ResourceInUseException" : "ResourceNotFoundException")) throw error;
    }
  }
}
