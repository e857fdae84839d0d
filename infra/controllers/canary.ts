// What a canary must have in common with the stable version, so that either can take over from the other at any time.

import { isDeepStrictEqual } from "node:util";
import { type Canary, canaryNameOf } from "../../shared/config/canary.ts";
import { withStandIns } from "../../shared/config/groups.ts";
import type { Config } from "../../shared/config/schema.ts";
import { digest } from "../../shared/ids.ts";
import { pathOf } from "../../shared/kube/resources.ts";
import { type Controller, listFor } from "../../shared/sdk/definition.ts";
import { plainKind } from "../../shared/sdk/kinds.ts";
import { some } from "../../shared/text.ts";
import { crdsOf } from "../cluster/crds.ts";
import { narrowingsIn } from "../cluster/narrowing.ts";
import { type Running, runningIn } from "../cluster/profile.ts";
import { blame, bundledFilesOf, controllersOf, type Registered } from "./registry.ts";

/** The files of both versions. */
interface Pair {
  stable: string;
  next: string;
  selector: string;
}

const registeredIn = (file: string) => controllersOf({ controllers: [file] }).at(-1) as Registered;
const isAlike = (a: unknown, b: unknown) =>
  isDeepStrictEqual(JSON.parse(JSON.stringify([a])), JSON.parse(JSON.stringify([b])));

export function requireAlike(pairs: Pair[]): void {
  for (const pair of pairs) {
    const [{ controller: stable }, next] = [registeredIn(pair.stable), registeredIn(pair.next)];
    if (pair.next === pair.stable)
      throw blame(next, "it is its own canary; to promote a canary, remove the canary key");
    if (pairs.some((other) => other !== pair && other.stable === pair.stable))
      throw blame(next, `${stable.name} may have only one canary`);
    if (next.controller.name !== stable.name)
      throw blame(next, `as the canary of ${stable.name} it must have that name, and not ${next.controller.name}`);
    for (const field of ["scope", "for"] as const) {
      const [a, b] = [stable, next.controller].map(
        (each) => each[field] ?? (field === "scope" ? "cluster" : undefined),
      );
      if (!isAlike(a, b)) throw blame(next, `a canary must have the same ${field} as the stable version`);
    }
  }
}

export function checkCanary(given: Config, { stable, next, selector }: Pair): Canary {
  const [{ controller }, registered] = [registeredIn(stable), registeredIn(next)];
  const { name } = controller;
  const canary = {
    controller: name,
    selector,
    revision: digest([registered.revision, bundledFilesOf(registered)], 12),
    newKinds: newKindsOf(controller, registered.controller).map(plainKind),
  };
  if (controllersOf(given).some((each) => each.controller.name === canaryNameOf(name)))
    throw blame(
      registered,
      `its function would have the name of the controller ${canaryNameOf(name)}; rename that one`,
    );
  const config = withStandIns({ ...given, canaries: [canary] });
  const selected = config.clusters.flatMap((cluster) => runningIn(cluster, config).filter((each) => each.canary));
  if (selected.length === 0)
    throw blame(
      registered,
      `the canary's selector ${selector} selects no cluster where ${name} runs, and none that a group could have`,
    );
  for (const running of selected) {
    const problem = running.canary && differenceOf({ ...running, canary: undefined }, running.canary);
    if (problem) throw blame(registered, problem);
  }
  return canary;
}

export const newKindsOf = (stable: Controller, { owns = [] }: Controller) =>
  owns.filter((owned) => !stable.owns?.some((each) => pathOf(each) === pathOf(owned)));

function differenceOf(stable: Running, canary: Running): string | undefined {
  const differs = (part: (running: Running) => unknown) => !isAlike(part(stable), part(canary));
  if (differs(({ controller, enabled }) => listFor(controller.watches, enabled)))
    return "a canary must have the same watches as the stable version; add a new watch to both";
  if (differs(({ controller, enabled }) => listFor(controller.schedules, enabled)))
    return "a canary must have the same schedules as the stable version; add a new schedule to both";
  if (differs(({ controller, enabled }) => controller.clusterIam?.([enabled])))
    return "a canary must have the same clusterIam as the stable version; add a new right to both";
  const narrowings = narrowingsIn(crdsOf(stable), crdsOf(canary));
  if (narrowings.length === 0) return undefined;
  return `a canary's CRDs must keep all that the stable version's do, or going back would lose data: ${some(narrowings)}`;
}
