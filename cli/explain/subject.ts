// Finds the object that `explain` is asked about.
import type { V1APIResourceList } from "@kubernetes/client-node";
import { inCluster } from "../../infra/cluster/kubeconfig.ts";
import { clusterNamed } from "../../shared/config/lookup.ts";
import type { ClusterConfig } from "../../shared/config/schema.ts";
import { messageOf, UsageError } from "../../shared/errors.ts";
import { profileIn } from "../../shared/fleet/description.ts";
import { readClusterUid } from "../../shared/fleet/marker.ts";
import { type Pin, pinKey } from "../../shared/fleet/pin.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import { EVENTS, groupOf, type KubeObject, type Ref, type Resource } from "../../shared/kube/resources.ts";
import { knownAccessTo, type Target } from "../target.ts";

const MAX_EVENTS = 10;
/** As kubectl has them. */
const SHORT_NAMES: Record<string, string> = {
  ...{ nodes: "no", namespaces: "ns", pods: "po", services: "svc", endpoints: "ep", events: "ev", configmaps: "cm" },
  ...{ serviceaccounts: "sa", persistentvolumes: "pv", persistentvolumeclaims: "pvc", resourcequotas: "quota" },
  ...{ limitranges: "limits", deployments: "deploy", replicasets: "rs", statefulsets: "sts", daemonsets: "ds" },
  ...{ cronjobs: "cj", ingresses: "ing", networkpolicies: "netpol", poddisruptionbudgets: "pdb" },
  ...{ horizontalpodautoscalers: "hpa", storageclasses: "sc", customresourcedefinitions: "crd" },
};

export interface Asked extends Ref {
  cluster: ClusterConfig;
  resource: Resource;
}

export interface EventLine {
  time: string;
  type: string;
  reason: string;
  source: string;
  message: string;
}

export interface Seen {
  /** Undefined if it does not exist, or with `unread` if that is not known. */
  object: KubeObject | undefined;
  namespace: string | undefined;
  events: EventLine[];
  /** Why the cluster could not be asked. */
  unread?: string;
}

/** The object, in each cluster where a controller has its kind. */
export function candidatesFor(
  target: Target,
  text: string,
  options: { cluster?: string; namespace?: string },
): Asked[] {
  const [, word = "", name] = /^([\w.-]+)\/((?!\.\.?$)[^/%\s]+)$/.exec(text) ?? [];
  if (!name)
    throw new UsageError(
      `name the object as KIND/NAME, such as node/worker-1, and not ${JSON.stringify(text)}; -n gives its namespace`,
    );
  const { namespace } = options;
  if (namespace !== undefined && !/^[a-z0-9-]{1,63}$/.test(namespace))
    throw new UsageError(`${JSON.stringify(namespace)} is not the name of a namespace`);
  const clusters =
    options.cluster === undefined ? target.config.clusters : [clusterNamed(target.config, options.cluster)];
  const known = clusters.flatMap((cluster) =>
    Object.values(profileIn(target.description, cluster.name)?.kinds ?? {})
      .flat()
      .map((resource) => ({ cluster, resource, name, namespace })),
  );
  const spellings = ({ kind, plural, apiVersion }: Resource) =>
    [kind.toLowerCase(), plural, ...shortNamesOf(target, { plural, apiVersion })].flatMap((each) => [
      each,
      `${each}.${groupOf({ apiVersion })}`,
    ]);
  const matching = known.filter(({ resource }) => spellings(resource).includes(word.toLowerCase()));
  if (matching.length > 0)
    return [...new Map(matching.map((each) => [`${each.cluster.name} ${groupOf(each.resource)}`, each])).values()];
  const kinds = [...new Set(known.map(({ resource }) => resource.kind.toLowerCase()))].sort();
  throw new UsageError(`no controller there looks after the kind ${word}; the kinds are ${kinds.join(", ") || "none"}`);
}

function shortNamesOf({ description }: Target, { plural, apiVersion }: Omit<Resource, "kind">): string[] {
  const custom = description.shortNames?.[`${plural}.${groupOf({ apiVersion })}`];
  return custom ?? (Object.hasOwn(SHORT_NAMES, plural) ? [String(SHORT_NAMES[plural])] : []);
}

/** As the operator. The table has much to say even if this fails. */
export async function lookAt(target: Target, asked: Asked): Promise<Seen> {
  const unread = (why: string) => ({ object: undefined, namespace: asked.namespace, events: [], unread: why });
  const access = knownAccessTo(target, asked.cluster.name);
  if (!access) return unread("no kubeconfig is known for the cluster; give --context");
  const pin = await target.table.get<Pin>(pinKey(asked.cluster.name));
  return inCluster(access, async (kube) => {
    if (pin && pin.uid !== (await readClusterUid(kube).catch(() => pin.uid)))
      throw new Error("the kubeconfig leads to another cluster");
    const namespace = (await isNamespaced(kube, asked.resource)) ? (asked.namespace ?? "default") : undefined;
    const object = await kube.get(asked.resource, { namespace, name: asked.name });
    return { object, namespace, events: await eventsOf(kube, { ...asked, namespace }, object) };
  }).catch((error: unknown) => unread(messageOf(error)));
}

async function isNamespaced(kube: KubeClient, { apiVersion, plural }: Resource): Promise<boolean> {
  const path = `/${apiVersion.includes("/") ? "apis" : "api"}/${apiVersion}`;
  const found = (await kube.request<V1APIResourceList>({ method: "GET", path })).resources.find(
    ({ name }) => name === plural,
  );
  if (!found) throw new Error(`the cluster has no ${plural}; run outboard connect`);
  return found.namespaced;
}

async function eventsOf(kube: KubeClient, { resource, name, namespace }: Asked, object: KubeObject | undefined) {
  const fieldSelector = `involvedObject.kind=${resource.kind},involvedObject.name=${name.replace(/[\\,=]/g, "\\$&")}`;
  const events = await kube.list(EVENTS, { namespace: namespace ?? "default", fieldSelector });
  // An earlier object may have had the name. The kubelet gives a Node's name for its UID.
  const uids = [undefined, name, object?.metadata.uid];
  return events
    .filter(({ involvedObject }) => !object || uids.includes(involvedObject.uid))
    .map(
      ({ lastTimestamp, eventTime, metadata, type = "", reason = "", source, reportingComponent, message = "" }) => ({
        time: lastTimestamp ?? eventTime ?? metadata.creationTimestamp ?? "",
        type,
        reason,
        source: source?.component ?? reportingComponent ?? "",
        message,
      }),
    )
    .sort((a, b) => a.time.localeCompare(b.time))
    .slice(-MAX_EVENTS);
}
