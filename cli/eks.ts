// The access entries that let each function's role into an EKS cluster.

import * as eks from "@aws-sdk/client-eks";
import { isEksServer } from "../infra/cluster/eks-context.ts";
import { eksGroupOf } from "../infra/cluster/manifests.ts";
import { assuming } from "../shared/aws/assume-role.ts";
import { errorName, withDeadlines } from "../shared/aws/client.ts";
import type { ClusterConfig } from "../shared/config/schema.ts";
import type { EksAccess, Stored } from "../shared/fleet/credentials.ts";
import { accountOf } from "../shared/names.ts";
import { say } from "../shared/terminal.ts";
import { identityOf } from "./aws-errors.ts";
import { probeAs, roleOf } from "./functions.ts";
import type { Target } from "./target.ts";

const unless = (name: string) => (error: unknown) => (errorName(error) === name ? undefined : Promise.reject(error));

/** A new entry can take 30 s to work. */
const SETTLES_MS = 60_000;

export function eksClient({ aws }: Target, region: string, roleArn?: string): eks.EKSClient {
  const access = roleArn && { credentials: assuming(roleArn, undefined, aws) };
  return new eks.EKSClient({ ...withDeadlines({ ...aws, region }, 20_000), ...access });
}

export async function describeCluster(client: eks.EKSClient, name: string): Promise<eks.Cluster | undefined> {
  return (await client.send(new eks.DescribeClusterCommand({ name })).catch(unless("ResourceNotFoundException")))
    ?.cluster;
}

export class AccessEntries {
  readonly access: EksAccess;
  /** In epoch milliseconds. Until then, a refusal may only mean that the newest entry has not taken effect. */
  settledAt = 0;
  readonly #target: Target;
  readonly #name: string;
  /** Undefined for a cluster in another account, where the operator's credentials do not reach. */
  readonly #client: eks.EKSClient | undefined;
  /** By identity, the roles whose entries were there already. */
  readonly #inherited = new Map<string, string>();

  private constructor(target: Target, name: string, access: EksAccess, client: eks.EKSClient | undefined) {
    this.access = access;
    this.#target = target;
    this.#name = name;
    this.#client = client;
  }

  /** Undefined where functions sign in with tokens. `server` is the one that the operator's kubeconfig leads to. */
  static async of(target: Target, cluster: ClusterConfig, server: string): Promise<AccessEntries | undefined> {
    if (!cluster.eks || target.local) return undefined;
    const home = await identityOf(target);
    const access = { cluster: cluster.eks, region: cluster.region ?? home.region };
    if ((cluster.eksAccount ?? accountOf(cluster.roleArn) ?? home.account) !== home.account)
      return new AccessEntries(target, cluster.name, access, undefined);

    // Another account may have a cluster of the same name, and this one must not get the entries in its place.
    const client = eksClient(target, access.region);
    const { endpoint, accessConfig } = (await describeCluster(client, access.cluster)) ?? {};
    const where = `account ${home.account} and region ${access.region}`;
    const advice = "check eks and region, and for another account set eksAccount";
    if (!endpoint) throw new Error(`there is no EKS cluster ${access.cluster} in ${where}; ${advice}`);
    if (isEksServer(server) && new URL(endpoint).host !== new URL(server).host)
      throw new Error(`the EKS cluster ${access.cluster} in ${where} is not the one in your kubeconfig; ${advice}`);
    if (accessConfig?.authenticationMode === "CONFIG_MAP") {
      const update = `update-cluster-config --region ${access.region} --name ${access.cluster}`;
      throw new Error(
        `it takes no access entries yet; run aws eks ${update} --access-config authenticationMode=API_AND_CONFIG_MAP`,
      );
    }
    return new AccessEntries(target, cluster.name, access, client);
  }

  /** Gives each identity's function its entry, and returns what to store for it. */
  async create(identities: readonly string[]): Promise<Stored["proofs"]> {
    const proofs: Stored["proofs"] = {};
    const commands: string[] = [];
    for (const identity of identities) {
      const principal = await roleOf(this.#target, identity);
      proofs[identity] = { principal };
      if (this.#client) await this.#ensure(this.#client, identity, principal);
      else commands.push(`${this.#command("create", principal)} --kubernetes-groups ${eksGroupOf(identity)}`);
    }
    this.#ask("unless that is done, run this in the cluster's account", commands);
    return proofs;
  }

  /**
   * EKS ties an entry to the role's hidden id, so one that was made for an earlier role of the same name looks right
   * and never works. Only the cluster's refusal shows that. Says whether any entry was made anew.
   */
  async repair(): Promise<boolean> {
    if (!this.#client) {
      say(
        `${this.#name}: an entry that exists and still gets a 401 is for an earlier role; delete it, and create it again`,
      );
      return false;
    }
    let repaired = false;
    for (const [identity, principalArn] of this.#inherited) {
      const result = await probeAs(this.#target, identity, this.#name);
      if (result.state !== "unreachable" || !/: 401 /.test(result.reason)) continue;
      say(`${this.#name}: the access entry of ${principalArn} is refused, so it is made anew`);
      await this.#client.send(new eks.DeleteAccessEntryCommand({ clusterName: this.access.cluster, principalArn }));
      await this.#ensure(this.#client, identity, principalArn);
      repaired = true;
    }
    this.#inherited.clear();
    return repaired;
  }

  /** Deletes the entries that were made for a stored credential, except those that are still in use. */
  async delete({ credential, proofs }: Stored, inUse: Stored["proofs"] = {}): Promise<void> {
    const clusterName = this.access.cluster;
    if (credential.state !== "connected" || credential.eks?.cluster !== clusterName) return;
    const kept = Object.values(inUse).map(({ principal }) => principal);
    const commands: string[] = [];
    for (const [identity, { principal: principalArn }] of Object.entries(proofs)) {
      if (!principalArn || kept.includes(principalArn)) continue;
      if (this.#client) await deleteIfOurs(this.#client, identity, { clusterName, principalArn });
      else commands.push(this.#command("delete", principalArn));
    }
    this.#ask("these entries are no longer used, so run this in the cluster's account", commands);
  }

  async #ensure(client: eks.EKSClient, identity: string, principalArn: string): Promise<void> {
    const [entry, group] = [{ clusterName: this.access.cluster, principalArn }, eksGroupOf(identity)];
    const command = new eks.CreateAccessEntryCommand({ ...entry, kubernetesGroups: [group] });
    if (await client.send(command).catch(unless("ResourceInUseException"))) return this.#changed(new Date());
    this.#inherited.set(identity, principalArn);
    const found = (await client.send(new eks.DescribeAccessEntryCommand(entry))).accessEntry;
    const { kubernetesGroups = [], createdAt, modifiedAt = createdAt } = found ?? {};
    if (kubernetesGroups.includes(group)) return this.#changed(modifiedAt);
    await client.send(new eks.UpdateAccessEntryCommand({ ...entry, kubernetesGroups: [...kubernetesGroups, group] }));
    this.#changed(new Date());
  }

  #changed(at: Date | undefined): void {
    this.settledAt = Math.max(this.settledAt, Math.min(Date.now(), at?.getTime() ?? 0) + SETTLES_MS);
  }

  #command(verb: string, principalArn: string): string {
    const { region, cluster } = this.access;
    return `aws eks ${verb}-access-entry --region ${region} --cluster-name ${cluster} --principal-arn ${principalArn}`;
  }

  #ask(what: string, commands: string[]): void {
    if (commands.length > 0) say([`${this.#name}: ${what}:`, ...commands].join("\n  "));
  }
}

/** A function can write its own parameter, so only the entry's group proves that the entry is ours. */
async function deleteIfOurs(
  client: eks.EKSClient,
  identity: string,
  entry: { clusterName: string; principalArn: string },
) {
  const isGone = unless("ResourceNotFoundException");
  const found = await client.send(new eks.DescribeAccessEntryCommand(entry)).catch(isGone);
  if (found?.accessEntry?.kubernetesGroups?.includes(eksGroupOf(identity)))
    await client.send(new eks.DeleteAccessEntryCommand(entry)).catch(isGone);
}
