// Whether a cluster that the operator calls destroyed shows any sign of life. Releasing a live cluster's blocks hands
// them out twice, so every side that could know is asked, and any answer counts.

import { inCluster } from "../infra/cluster/kubeconfig.ts";
import { instancesById } from "../shared/ec2/instances.ts";
import { isInstanceId } from "../shared/ec2/provider-id.ts";
import { messageOf } from "../shared/errors.ts";
import { isAnswer, type KnownAddresses, knownAddressesKey, ping, type Reply } from "../shared/fleet/address.ts";
import { readLeases, summarize } from "../shared/fleet/lease.ts";
import { readClusterUid } from "../shared/fleet/marker.ts";
import { type Pin, pinKey } from "../shared/fleet/pin.ts";
import { accountOf } from "../shared/names.ts";
import { plural, some } from "../shared/text.ts";
import { identityOf } from "./aws-errors.ts";
import { describeCluster, eksClient } from "./eks.ts";
import { pingFromFunction } from "./functions.ts";
import { ec2Of, fromEach, whereIs } from "./plugins.ts";
import { knownAccessTo, type Target } from "./target.ts";

/** Throws if a deployed function cannot be asked, since that is the side whose view counts. */
export async function signsOfLife(target: Target, name: string): Promise<Reply[]> {
  const from = (side: string) => (replies: Reply[]) =>
    replies.map(({ answered, detail }) => ({ answered, detail: `${side}: ${detail}` }));
  const sides = await Promise.all([
    pingFromFunction(target, name).then(from("from a deployed function")),
    pingFromHere(target, name).then(from("from here")),
    askAsOperator(target, name).then(from("with your kubeconfig")),
    askWatcher(target, name),
  ]);
  return sides.flat();
}

async function pingFromHere({ table }: Target, name: string): Promise<Reply[]> {
  return Promise.all((await table.get<KnownAddresses>(knownAddressesKey(name)))?.addresses.map(ping) ?? []);
}

async function askAsOperator(target: Target, name: string): Promise<Reply[]> {
  const cluster = knownAccessTo(target, name);
  if (!cluster) return [];
  const pin = await target.table.get<Pin>(pinKey(name));
  try {
    const uid = await inCluster(cluster, readClusterUid);
    const answered = uid === (pin?.uid ?? uid);
    return [{ answered, detail: answered ? "it answers" : "another cluster answers" }];
  } catch (error) {
    return [{ answered: isAnswer(error), detail: messageOf(error) }];
  }
}

async function askWatcher({ table }: Target, name: string): Promise<Reply[]> {
  const state = summarize(await readLeases(table)).clusters.get(name)?.state;
  return state === "watched" || state === "degraded" ? [{ answered: true, detail: "the watcher is watching it" }] : [];
}

/** An API server can be down while its Nodes run on, and a stopped instance can be started again. */
export async function askEc2(target: Target, name: string, except: readonly string[] = []): Promise<Reply[]> {
  const known = new Set(await fromEach(target, (plugin, context) => plugin.instances?.(context, name)));
  const ids = [...known].filter((id) => isInstanceId(id) && !except.includes(id));
  if (ids.length === 0) return [];
  const instances = await instancesById(
    await ec2Of(target, name),
    ids.map((id) => ({ id })),
  );
  const alive = ids.filter(
    (id) => !/^(terminated|shutting-down)$/.test(instances.get(id)?.State?.Name ?? "terminated"),
  );
  const detail =
    alive.length > 0 ? `EC2 still has ${some(alive)}` : `EC2 has ended its ${plural(ids.length, "known instance")}`;
  return [{ answered: alive.length > 0, detail }];
}

export async function askEks(target: Target, name: string): Promise<Reply[]> {
  const { region, ...place } = await whereIs(target, name);
  if (!place.eks || target.local) return [];
  const { account } = await identityOf(target);
  const owner = place.eksAccount ?? accountOf(place.roleArn) ?? account;
  const role = owner === account ? undefined : place.roleArn;
  if (owner !== (accountOf(role) ?? account))
    throw new Error(`EKS cannot be asked about ${place.eks}, which is in account ${owner}`);
  const { status } = (await describeCluster(eksClient(target, region, role), place.eks)) ?? {};
  return [
    { answered: status !== undefined, detail: status ? `EKS calls ${place.eks} ${status}` : `EKS has no ${place.eks}` },
  ];
}

export const SKIP_AWS_OPTION = [
  "--skip-aws-checks",
  "you have made sure yourself that its instances have ended",
] as const;

/** Not being able to ask proves nothing. */
export function unanswered(error: unknown): never {
  const advice = "if you have made sure yourself that the cluster's instances have ended, add --skip-aws-checks";
  throw new Error(`AWS did not confirm that the cluster is gone: ${messageOf(error)}; ${advice}`);
}
