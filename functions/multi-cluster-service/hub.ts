// The hub's half of the Service job: finalizer, plan, marks, conditions and Events. It never calls a member.
import {
  type Context,
  done,
  isGone,
  type KubeObject,
  type Outcome,
  put,
  remove,
  type Stored,
} from "../../shared/sdk.ts";
import type { Batch } from "./batch.ts";
import { untilSettled } from "./changes.ts";
import { type HubSteps, hasWork, hubSteps } from "./hub-steps.ts";
import { KINDS, keyFor } from "./keys.ts";
import { behind, type HubState, hubState, type Plan } from "./plan.ts";
import { idOf, MULTI_CLUSTER_SERVICES, SERVICES, type ServiceRef } from "./resources.ts";
import { byCluster, clusterOfItem, type Store } from "./store.ts";

export function syncHub(context: Batch, ref: ServiceRef, kinds: ReadonlySet<string>): Promise<Outcome> {
  const { store } = context;
  // Waking those that are behind on each report would cost a message for every pair of members.
  let wake = kinds.has(KINDS.plan) || kinds.has(KINDS.stray);

  return untilSettled(async (first) => {
    // The plan is read first, so that a pass which saw older objects cannot replace a newer plan.
    const stored = await store.plan(ref);
    const [mcs, service, reports, health] = await Promise.all([
      context.kube.get(MULTI_CLUSTER_SERVICES, ref),
      context.kube.get(SERVICES, ref),
      store.reports(ref).then(byCluster),
      context.health.get(first ? Number.POSITIVE_INFINITY : 0),
    ]);
    const state = hubState({ config: context.config, ref, mcs, service, plan: stored, reports, health });
    const steps = hubSteps(state, first && kinds.has(KINDS.stray));

    if (state.mcs && steps.enrol) {
      const metadata = { ...steps.enrol, ...fence(state.mcs) };
      state.mcs = await context.kube.patch(MULTI_CLUSTER_SERVICES, ref, { metadata });
    }
    if (steps.planChanged) await savePlan(context, store, ref, stored, steps.plan);
    const joining = steps.plan?.involved.some((name) => !stored?.involved.includes(name));
    if (wake || joining || steps.plan?.revision !== stored?.revision) {
      await context.enqueue(behind(steps.plan, reports).map((cluster) => keyFor("member", ref, cluster)));
      wake = false;
    }
    await writeBack(context, state, steps).catch((error: unknown) => {
      // It was deleted since the read, and the next pass sees that.
      if (!isGone(error, ref.name)) throw error;
    });
    return hasWork(steps) && !context.dryRun ? "wrote" : done;
  });
}

async function savePlan(
  { table, log }: Context,
  store: Store,
  ref: ServiceRef,
  stored: Stored<Plan> | undefined,
  plan: Plan | undefined,
): Promise<void> {
  if (plan) await table.write(put(store.planKey(ref), plan, stored));
  else if (stored) await table.write(remove(stored));
  if (plan?.revision !== stored?.revision) {
    const { providers, consumers } = plan ?? {};
    log.info(plan ? "planned" : "cleanup finished", { object: idOf(ref), providers, consumers });
  }
  const left = stored?.involved.filter((name) => !plan?.involved.includes(name)) ?? [];
  if (left.length === 0) return;
  const items = (await Promise.all([store.reports(ref), store.collected(ref)])).flat();
  await store.remove(items.filter((item) => left.includes(clusterOfItem(item))));
}

async function writeBack(context: Context, { ref, mcs, service }: HubState, steps: HubSteps): Promise<void> {
  const { kube } = context;
  const { warnings, markService, conditions, events, release } = steps;
  const announce = (list: typeof events) =>
    Promise.all(list.map((event) => context.record(MULTI_CLUSTER_SERVICES, { ...ref, uid: mcs?.metadata.uid }, event)));
  // The plan now has these as recorded, so they come before any write that could lose a race.
  await announce(warnings);
  if (service && markService) await kube.patch(SERVICES, ref, { metadata: { ...markService, ...fence(service) } });
  if (mcs && conditions) {
    const patch = { metadata: fence(mcs), status: { conditions } };
    await kube.patch(MULTI_CLUSTER_SERVICES, ref, patch, { subresource: "status" });
    await announce(events);
  }
  if (mcs && release) await kube.patch(MULTI_CLUSTER_SERVICES, ref, { metadata: { ...release, ...fence(mcs) } });
}

function fence({ metadata: { uid, resourceVersion } }: KubeObject) {
  return { uid, resourceVersion };
}
