// What a pass has to say on the MultiClusterService: its two conditions, and its Events. All of this is pure.
import { isDeepStrictEqual } from "node:util";
import { isDefined } from "../../shared/collections.ts";
import { withCondition } from "../../shared/kube/conditions.ts";
import type { KubeEvent } from "../../shared/sdk.ts";
import { some } from "../../shared/text.ts";
import type { Source } from "../service-sharing/public.ts";
import {
  idOf,
  isPending,
  NO_SLICE_API,
  originOf,
  type Pass,
  PREFER,
  type Service,
  trafficWarnings,
  union,
  warning,
} from "../service-sharing/public.ts";
import { HOW_TO_CONSENT, type Standing } from "./consent.ts";
import { isLive, listsIn, type Plan, type Roles } from "./plan.ts";
import { JOBS, type MultiClusterService, settingsOf } from "./resources.ts";

export interface Result {
  plan: Plan;
  roles: Roles;
  refusal: string | undefined;
  /** The members whose copies stay as they are, despite the refusal. */
  frozen: string[];
  hasSlices: boolean;
  /** Those that could be read: the Service that each has now, its own slices, and those that it gets. */
  members: { name: string; standing: Standing; service: Service | undefined; sources: Source[]; remote: Source[] }[];
}

/** Each condition that changes has an Event. One that would be true waits until every cluster has had its say. */
export function conditionsAfter(pass: Pass<Plan>, mcs: MultiClusterService, result: Result) {
  const { plan, roles, refusal, frozen, hasSlices } = result;
  const { hub } = settingsOf(pass.env.config);
  const nobody = (["providers", "consumers"] as const)
    .filter((role) => roles[role].length === 0)
    .map((role) => `none of the ${role} is a member: ${plan.share?.[role]?.join(", ") ?? "none is connected"}`);
  // A cluster that is on its way out fails no condition, so that dropping a dead one from the lists clears them.
  const verdicts = [
    {
      type: "ServiceApplied",
      success: "Service is propagated to target clusters.",
      event: { source: JOBS.service, reason: "SyncService" },
      causes: [
        ...(refusal ? [refusal] : [...(plan.hubUid ? [] : [`the hub has no Service ${idOf(pass.ref)}`]), ...nobody]),
        ...(frozen.length > 0 ? [`any copies in ${some(frozen)} are kept, but no longer updated`] : []),
        ...pass.causes(roles.active, ["collect", "service"], roles.providers),
        ...(roles.active.includes(hub) ? [] : pass.causes([hub], ["service"], [])),
      ],
      applies: true,
    },
    {
      type: "EndpointSliceDispatched",
      success: "EndpointSlice are dispatched successfully",
      event: { source: JOBS.slices, reason: "DispatchEndpointSlice" },
      causes: pass.causes(roles.active, ["collect", "slices"], roles.providers),
      applies: hasSlices,
    },
  ];

  let conditions = mcs.status?.conditions ?? [];
  const events: KubeEvent[] = [];
  for (const { type, success, event, causes, applies } of verdicts) {
    const isTrue = causes.length === 0;
    if (isTrue && (pass.failures.some(isPending) || !(applies || conditions.some((each) => each.type === type))))
      continue;
    const [suffix, message] = isTrue ? ["Succeed", success] : ["Failed", causes.join("; ")];
    const condition = { type, status: isTrue ? "True" : "False", reason: type + suffix, message } as const;
    const next = withCondition(conditions, condition, mcs.metadata.generation);
    // A CRD that someone else installed may drop the generation, which must not look like a change each time.
    const generation = conditions.find((each) => each.type === type)?.observedGeneration && mcs.metadata.generation;
    const isNews = !isDeepStrictEqual(withCondition(conditions, condition, generation), conditions);
    conditions = next;
    if (!isNews) continue;
    events.push({ source: event.source, type: isTrue ? "Normal" : "Warning", reason: event.reason + suffix, message });
  }
  return { conditions, events };
}

const isAdopted = ({ name, standing, service }: Result["members"][number]) =>
  standing.is === "copy" && service && originOf(service.metadata, name) === "adopted";

/** Every warning that applies now. */
export function warningsAfter(pass: Pass<Plan>, mcs: MultiClusterService, result: Result): KubeEvent[] {
  const { plan, roles, refusal, frozen, members } = result;
  const { config } = pass.env;
  const leaving = [...pass.involved].filter((name) => !roles.active.includes(name) && !frozen.includes(name));
  const putOff = warning(
    JOBS.service,
    "SyncServiceFailed",
    pass.causes(leaving, ["collect", "service", "slices"], []),
    (causes) => `Cleanup is put off in ${causes}`,
  );
  if (!isLive(mcs) || refusal) return putOff;

  const lists = listsIn(mcs.spec);
  const spec = plan.share?.template?.spec;
  const notFound = (role: "providers" | "consumers", source: string) =>
    warning(
      source,
      "ClusterNotFound",
      union(lists[role]?.names ?? []).flatMap((name) => (pass.members.includes(name) ? [] : JSON.stringify(name))),
      (names) => `These ${role} are not connected members, and are skipped: ${names}`,
    );
  return [
    putOff,
    notFound("providers", JOBS.service),
    notFound("consumers", JOBS.slices),
    warning(
      JOBS.service,
      "DeprecatedField",
      union([lists.providers?.deprecated, lists.consumers?.deprecated].filter(isDefined)).map(
        (field) => `spec.${field}`,
      ),
      (fields) => `Honoured but deprecated: ${fields}; use providerClusters and consumerClusters`,
    ),
    warning(
      JOBS.service,
      "PortsIgnored",
      mcs.spec.ports?.length ? ["spec.ports"] : [],
      (field) => `${field} filters nothing; every port is exposed`,
    ),
    warning(
      JOBS.service,
      "APIIncompatible",
      union(pass.failures.flatMap(({ cluster, message }) => (message === NO_SLICE_API ? cluster : []))),
      (names) => `Cluster ${names} is skipped: ${NO_SLICE_API}`,
    ),
    warning(
      JOBS.service,
      "ServiceTakenOver",
      union(members.flatMap((each) => (isAdopted(each) ? each.name : []))),
      (names) => `The Service that was already in ${names} now follows the hub's, and is never deleted`,
    ),
    warning(
      JOBS.service,
      "OwnServiceUsed",
      union(members.flatMap(({ name, standing }) => (standing.is === "own" ? name : []))),
      (names) =>
        `The Service that was already in ${names} is used as it is; to have it follow the hub's, ${HOW_TO_CONSENT}`,
    ),
    trafficWarnings(JOBS.service, config, {
      clusters: roles.active,
      sources: members.flatMap(({ sources }) => sources),
      consumers: new Map(
        members.map(({ name, service, remote }) => [name, { families: service?.spec?.ipFamilies, remote }]),
      ),
      sharesHostnames: spec?.clusterIP === "None",
      internalTrafficPolicy: spec?.clusterIP === "None" ? undefined : spec?.internalTrafficPolicy,
      prefer: mcs.metadata.annotations?.[PREFER],
    }),
  ].flat();
}
