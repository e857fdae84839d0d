// What leaving takes, as steps that can be shown before they are run. Each is safe to repeat.
import * as marks from "../functions/multi-cluster-service/marks.ts";
import { MULTI_CLUSTER_SERVICES, SERVICES, SLICES } from "../functions/multi-cluster-service/resources.ts";
import { prune, RBAC_RESOURCES } from "../infra/cluster/install.ts";
import { WEBHOOK, WEBHOOKS } from "../infra/cluster/webhook.ts";
import { remove } from "../shared/aws/item.ts";
import { MARKER } from "../shared/fleet/marker.ts";
import { pinKey } from "../shared/fleet/pin.ts";
import { inTransactions } from "../shared/ipam/batches.ts";
import { CLUSTER_CIDRS, POOL_FINALIZER } from "../shared/ipam/cluster-cidr.ts";
import { type Claim, ledgerKeys } from "../shared/ipam/items.ts";
import { Ledger } from "../shared/ipam/ledger.ts";
import { memberOf, NETWORKS, type Network } from "../shared/ipam/network.ts";
import type { KubeClient } from "../shared/kube/client.ts";
import { hasCode } from "../shared/kube/errors.ts";
import { CONFIG_MAPS, type KubeObject, type Resource, SECRETS } from "../shared/kube/resources.ts";
import { recordsOfCluster } from "../shared/routes/records.ts";
import { plural } from "../shared/text.ts";
import { regionOf, type Target } from "./target.ts";

export interface Step {
  what: string;
  run(): Promise<unknown>;
}

/** Our rights go first, or the functions would restore what is removed. The marker goes last, so a rerun is ours. */
export async function clusterSteps(kube: KubeClient, cluster: string, isHub: boolean): Promise<Step[]> {
  const revoke = async () => {
    for (const resource of [SECRETS, ...RBAC_RESOURCES]) await prune(kube, resource);
  };
  const each = async (
    what: string,
    resource: Resource,
    chosen: (object: KubeObject) => unknown,
    act: (object: KubeObject) => Promise<unknown>,
  ) => {
    const find = async () => (await listIfServed(kube, resource)).filter(chosen);
    const run = async () => {
      for (const object of await find()) await act(object);
    };
    return { what: what.replace("N", plural((await find()).length, resource.kind)), run };
  };
  const drop =
    (resource: Resource) =>
    ({ metadata }: KubeObject) =>
      kube.delete(resource, { ...metadata, resourceVersion: undefined });
  const unfinalize = (resource: Resource, finalizer: string) =>
    each(
      "remove our finalizer from N",
      resource,
      ({ metadata }) => metadata.finalizers?.includes(finalizer),
      ({ metadata }) => {
        const finalizers = metadata.finalizers?.filter((other) => other !== finalizer);
        return kube.patch(resource, metadata, { metadata: { resourceVersion: metadata.resourceVersion, finalizers } });
      },
    );
  const originOf = ({ metadata }: KubeObject) => {
    const origin = marks.originOf(metadata, cluster);
    // A hub's Services are its own, even those that began as copies.
    return isHub && origin ? "adopted" : origin;
  };
  const unmark = (service: KubeObject) => {
    const keys = originOf(service) ? marks.COPY_KEYS : marks.CLAIM_KEYS;
    return kube.patch(SERVICES, service.metadata, { metadata: { uid: service.metadata.uid, ...marks.removing(keys) } });
  };

  return [
    { what: "delete our webhook configuration", run: () => kube.delete(WEBHOOKS, WEBHOOK) },
    { what: "delete our tokens, RBAC and ServiceAccount", run: revoke },
    await each("delete N that we copied", SLICES, ({ metadata }) => marks.isOurSlice(metadata), drop(SLICES)),
    await each("delete N that we created", SERVICES, (service) => originOf(service) === "created", drop(SERVICES)),
    await each(
      "remove our labels from N",
      SERVICES,
      (service) => originOf(service) !== "created" && marks.isClaimed(service.metadata),
      unmark,
    ),
    await unfinalize(MULTI_CLUSTER_SERVICES, marks.FINALIZER),
    await unfinalize(CLUSTER_CIDRS, POOL_FINALIZER),
    { what: "delete our marker", run: () => kube.delete(CONFIG_MAPS, MARKER) },
  ];
}

function listIfServed(kube: KubeClient, resource: Resource): Promise<KubeObject[]> {
  return kube.list(resource).catch((error: unknown) => (hasCode(error, 404) ? [] : Promise.reject(error)));
}

/** Empty if the table knows nothing of the cluster. */
export async function tableSteps(target: Target, cluster: string): Promise<Step[]> {
  const { table } = target;
  // Routes go before their blocks are free to be routed elsewhere.
  const steps = await routeSteps(target, cluster);
  for (const network of await table.query<Network>(NETWORKS)) {
    const keys = ledgerKeys(network.sk, network.epoch);
    const claims = () => table.query<Claim>(keys.pk, keys.claimsOf(cluster));
    const open = async (batch: Claim[]) => {
      const ledger = await Ledger.open(
        table,
        network.sk,
        cluster,
        batch.map(({ uid }) => uid),
      );
      if (!ledger) throw new Error(`the ledger of ${network.sk} is being rebuilt; try again`);
      return { ledger };
    };
    const run = async () => {
      await Array.fromAsync(
        inTransactions({ table, network: network.sk }, await claims(), open, ({ ledger }, { uid }) =>
          ledger.set(uid, undefined),
        ),
      );
      await table.update<Network>(network, (now) => {
        const others = Object.entries(now?.members ?? {}).filter(([name]) => name !== cluster);
        return now && { ...now, members: Object.fromEntries(others) };
      });
    };
    const held = (await claims()).length;
    if (held > 0 || memberOf(network, cluster))
      steps.push({ what: `release ${plural(held, "claim")} in network ${network.sk}`, run });
  }
  const items = [await table.get(pinKey(cluster)), ...(await table.query(`cloud-nodes#${cluster}`))].filter(
    (item) => item !== undefined,
  );
  const forget = () => Promise.all(items.map((item) => table.write(remove(item))));
  return items.length > 0 ? [...steps, { what: "forget which cluster had this name", run: forget }] : steps;
}

async function routeSteps({ table, config, aws }: Target, cluster: string): Promise<Step[]> {
  const { routes, checks } = await recordsOfCluster(table, cluster);
  if (routes.length + checks.length === 0) return [];
  // Only this step needs the EC2 client, which is slow to load.
  const [{ Ec2 }, { removeRoutesOfCluster }] = await Promise.all([
    import("../shared/ec2/client.ts"),
    import("../shared/routes/removal.ts"),
  ]);
  const { region = await regionOf(aws), roleArn } = config.clusters.find(({ name }) => name === cluster) ?? {};
  const run = () => removeRoutesOfCluster(table, new Ec2(region, roleArn), cluster);
  return [{ what: `delete ${plural(routes.length, "route")} in ${region}${roleArn ? `, as ${roleArn}` : ""}`, run }];
}
