// Whether a cluster that the operator calls destroyed shows any sign of life. Releasing a live cluster's blocks hands
// them out twice, so every side that could know is asked, and any answer counts.
import { inCluster } from "../infra/cluster/kubeconfig.ts";
import { messageOf } from "../shared/errors.ts";
import { addressOf, isAnswer, knock, type Reply, type Whereabouts, whereaboutsKey } from "../shared/fleet/address.ts";
import { readLeases, summarize } from "../shared/fleet/lease.ts";
import { readClusterUid } from "../shared/fleet/marker.ts";
import { type Pin, pinKey } from "../shared/fleet/pin.ts";
import { knockFromFunction } from "./functions.ts";
import { knownAccessTo, type Target } from "./target.ts";

/** Throws if a deployed function cannot be asked, since that is the side whose view counts. */
export async function signsOfLife(target: Target, name: string): Promise<Reply[]> {
  const from = (side: string) => (replies: Reply[]) =>
    replies.map(({ answered, detail }) => ({ answered, detail: `${side}: ${detail}` }));
  const sides = await Promise.all([
    knockFromFunction(target, name).then(from("from a deployed function")),
    knockFromHere(target, name).then(from("from here")),
    askAsOperator(target, name).then(from("with your kubeconfig")),
    askWatcher(target, name),
  ]);
  return sides.flat();
}

async function knockFromHere({ table, credentials, config }: Target, name: string): Promise<Reply[]> {
  const known = await table.get<Whereabouts>(whereaboutsKey(name));
  if (known) return Promise.all(known.addresses.map(knock));
  const credential = config.clusters.some((each) => each.name === name) ? await credentials.read(name) : undefined;
  return credential?.state === "connected" ? [await knock(addressOf(credential.endpoint))] : [];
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
