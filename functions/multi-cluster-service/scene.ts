import type { Context } from "../../shared/sdk.ts";
import type { FleetHealth } from "./health.ts";
import { type Origin, originOf } from "./marks.ts";
import { settingsOf } from "./members.ts";
import { type Plan, wantedIn } from "./plan.ts";
import type { Report } from "./report.ts";
import type { Service } from "./resources.ts";
import { forbidsTakeover, isForeign, type Wanted } from "./service-copy.ts";

/** One Service in one member, as far as decisions need it. */
export interface Scene {
  cluster: string;
  plan: Plan;
  report: Report | undefined;
  health: FleetHealth;
  /** Undefined on the hub, whose own Service is no copy. */
  wanted: Wanted | undefined;
  keepTopology: boolean;
}

export function sceneOf(context: Context, plan: Plan, report: Report | undefined, health: FleetHealth): Scene {
  const { hub, keepTopology } = settingsOf(context.config);
  const cluster = context.cluster.name;
  return { cluster, plan, report, health, keepTopology, wanted: cluster === hub ? undefined : wantedIn(plan, cluster) };
}

/** The copy that we last created stays ours, even if an edit strips its marks. */
export function originIn({ cluster, report }: Scene, existing: Service | undefined): Origin | undefined {
  return existing && (existing.metadata.uid === report?.createdUid ? "created" : originOf(existing.metadata, cluster));
}

export function mayConflict({ wanted }: Scene): boolean {
  return wanted?.is === "copy" && forbidsTakeover(wanted.template);
}

/** A Service that we may not take over is somebody else's, so it neither gives nor gets endpoints. */
export function inConflict(scene: Scene, existing: Service | undefined): boolean {
  return mayConflict(scene) && isForeign(existing, originIn(scene, existing));
}
