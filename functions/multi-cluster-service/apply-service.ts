// The member's half of the Service job.
import { JOBS } from "./keys.ts";
import { CLAIM_KEYS, COPY_KEYS, originOf, removing } from "./marks.ts";
import type { Facts } from "./report.ts";
import { SERVICES, type Service } from "./resources.ts";
import { originIn, type Scene } from "./scene.ts";
import { type ServiceStep, serviceStep } from "./service-copy.ts";
import { Refused, type Visit } from "./visit.ts";

export function decideService(scene: Scene, existing: Service | undefined) {
  const { cluster, plan, wanted } = scene;
  const place = { cluster, namespace: plan.namespace, name: plan.name };
  const origin = wanted && originIn(scene, existing);
  const step: ServiceStep = wanted ? serviceStep(place, wanted, existing, origin) : { do: "nothing" };
  const facts: Facts = { origin, createdUid: origin === "created" ? existing?.metadata.uid : undefined };
  return { step, facts };
}

export async function applyService(visit: Visit): Promise<Facts> {
  const { ref, scene } = visit;
  if (!scene.wanted) return decideService(scene, undefined).facts;
  const { kube } = visit;
  const existing = await kube.get(SERVICES, ref);
  const { step, facts } = decideService(scene, existing);
  if (step.do === "refuse") throw new Refused(step.because);
  if (step.do === "create") {
    const created = await visit.create(SERVICES, step.body);
    visit.changed("service", "create", ref.name);
    return { origin: "created", createdUid: visit.context.dryRun ? undefined : created?.metadata.uid };
  }
  if (step.do === "nothing" || !existing) return facts;

  const { uid, resourceVersion } = existing.metadata;
  if (step.do === "update") {
    const updated = await kube.replace(SERVICES, step.body);
    visit.changed("service", "update", ref.name, [existing, updated]);
    if (!facts.origin) await announceTakeover(visit, uid);
    return { ...facts, origin: originOf(updated.metadata, scene.cluster) };
  }
  if (step.do === "delete") await kube.delete(SERVICES, { ...ref, uid, resourceVersion });
  else {
    const marks = removing(step.do === "release" ? COPY_KEYS : CLAIM_KEYS);
    await kube.patch(SERVICES, ref, { metadata: { ...marks, uid, resourceVersion } });
  }
  visit.changed("service", step.do, ref.name);
  // A dry run has no second pass to see the result.
  const gone = visit.context.dryRun && step.do !== "unclaim";
  return gone ? { origin: undefined, createdUid: undefined } : facts;
}

/** The Service's owner may never look at the hub. */
function announceTakeover({ context, ref }: Visit, uid: string): Promise<void> {
  const message = "This Service now follows the hub's Service of the same name, because of a MultiClusterService";
  const event = { source: JOBS.service, type: "Warning", reason: "ServiceTakenOver", message } as const;
  return context.record(SERVICES, { ...ref, uid }, event);
}
