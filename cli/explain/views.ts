// Each controller's view of one object: what the runtime knows for any controller, and what the controller adds.

import { type KeyState, keysOf } from "../../shared/engine/keys.ts";
import { type KeysHeld, leaseIdOf, leasesIn } from "../../shared/engine/leases.ts";
import { type Problem, problemsOf } from "../../shared/engine/problems.ts";
import { messageOf } from "../../shared/errors.ts";
import { covers, describeScope, PAUSES_KEY, type Pauses } from "../../shared/fleet/control.ts";
import { type Profile, profileIn } from "../../shared/fleet/description.ts";
import { describeRights } from "../../shared/fleet/probe.ts";
import { groupOf, type KubeObject } from "../../shared/kube/resources.ts";
import type { Explanation, Obstacle } from "../../shared/sdk/cli.ts";
import { warn } from "../../shared/terminal.ts";
import { plural } from "../../shared/text.ts";
import { timestamp } from "../../shared/time.ts";
import { probeAs } from "../functions.ts";
import { contextFor, pluginsOf, withoutCode } from "../plugins.ts";
import type { Target } from "../target.ts";
import type { Asked } from "./subject.ts";

export interface View extends Required<Explanation> {
  controller: string;
}

/** Without a namespace, those of any. */
export async function problemsFor(
  { table, description }: Target,
  asked: Asked,
): Promise<(Problem & { controller: string })[]> {
  const { cluster, resource, name, namespace } = asked;
  const own = async ({ name: controller }: { name: string }) => {
    const prefix = `${resource.kind}#${namespace === undefined ? "" : `${namespace}#${name}`}`;
    const problems = await table.query<Problem>(problemsOf(controller, cluster.name), prefix, ({ message }) =>
      warn(message),
    );
    return problems.filter((problem) => problem.name === name).map((problem) => ({ ...problem, controller }));
  };
  return (await Promise.all(profileIn(description, cluster.name)?.controllers.map(own) ?? [])).flat();
}

export async function viewsOf(target: Target, asked: Asked, object: KubeObject | undefined): Promise<View[]> {
  const { cluster, resource } = asked;
  const profile = profileIn(target.description, cluster.name);
  const [problems, pauses, plugins] = await Promise.all([
    problemsFor(target, asked),
    target.table.get<Pauses>(PAUSES_KEY),
    pluginsOf(target.file ?? {}),
  ]);

  async function ownView(controller: string): Promise<Explanation | undefined> {
    const plugin = plugins.find((each) => each.controller === controller);
    try {
      return object && (await plugin?.explain?.(contextFor(target, plugin), { cluster, resource, object }));
    } catch (error) {
      return { facts: [`its own account is missing: ${messageOf(error)}`] };
    }
  }

  async function viewOf({ name: controller, dryRun }: Profile["controllers"][number]): Promise<View[]> {
    const own = await ownView(controller);
    const uid = object?.metadata.uid;
    const stuck = problems.filter((each) => each.controller === controller && (each.uid ?? uid) === (uid ?? each.uid));
    const hasKind = profile?.kinds[controller]?.some(
      (each) => each.kind === resource.kind && groupOf(each) === groupOf(resource),
    );
    if (!own && !hasKind && stuck.length === 0) return [];
    const [retries, access] = await Promise.all([
      retriesOf(target, controller, asked, profile),
      accessOf(target, controller, cluster.name, profile),
    ]);
    const pause = pauses?.scopes.find((scope) => covers(scope, { controller, cluster: cluster.name }));
    const flags = Object.entries(pause ?? {}).map(([flag, value]) => ` --${flag} ${value}`);
    const obstacles: Obstacle[] = [
      ...(pause ? [{ cause: `${describeScope(pause)} is paused`, fix: `outboard resume${flags.join("")}` }] : []),
      ...(access.obstacles ?? []),
      ...stuck.flatMap(({ warnings, since }) =>
        warnings.map(({ reason, message, fix }) => ({
          cause: `${reason}, since ${timestamp(since)}: ${message}`,
          fix,
        })),
      ),
      ...(own?.obstacles ?? []),
    ];
    const facts = [
      ...(dryRun ? ["it is in a dry run, and so changes nothing; set dryRun: false to let it"] : []),
      ...(own?.facts ?? []),
      ...retries,
      ...(access.facts ?? []),
      ...(withoutCode(target).includes(controller) ? ["it may have more to say, with a file that names its code"] : []),
    ];
    return [{ controller, facts, obstacles }];
  }

  return (await Promise.all(profile?.controllers.map(viewOf) ?? [])).flat();
}

async function accessOf(target: Target, controller: string, cluster: string, profile?: Profile): Promise<Explanation> {
  const connect = `outboard connect --cluster ${cluster}; with GitOps, sync outboard manifests and add --skip-install`;
  try {
    const result = await probeAs(target, controller, cluster, profile?.rules[controller]);
    if (result.state !== "reachable") {
      const isRefused = result.state === "disconnected" || /: 40[13] /.test(result.reason);
      const fix = isRefused ? connect : `outboard doctor --cluster ${cluster}`;
      return { obstacles: [{ cause: `its function finds the cluster ${result.state}: ${result.reason}`, fix }] };
    }
    const cause = `its function may not ${describeRights(result.denied)}`;
    return result.denied.length > 0 ? { obstacles: [{ cause, fix: connect }] } : {};
  } catch (error) {
    return { facts: [`its function's rights were not checked: ${messageOf(error)}`] };
  }
}

/** A controller may queue an object under a kind of key of its own, so only the name and other real kinds rule one out. */
async function retriesOf({ table }: Target, controller: string, asked: Asked, profile?: Profile): Promise<string[]> {
  const { cluster, resource, name, namespace } = asked;
  const others = Object.values(profile?.kinds ?? {}).flatMap((kinds) =>
    kinds.filter(({ kind }) => kind !== resource.kind),
  );
  const items = await table.query<KeyState>(keysOf(controller, cluster.name), "[", ({ message }) => warn(message));
  const leases = await leasesIn<KeysHeld>(table, keysOf(controller, cluster.name));
  const id = leaseIdOf({ kind: resource.kind, namespace, name });
  const isLeased = leases.some(({ keys, until }) => until > Date.now() && keys?.includes(id));
  const facts = items.flatMap((item) => {
    const [kind, where, which]: string[] = JSON.parse(item.sk);
    if (which !== name || (namespace ?? where) !== where || others.some((other) => other.kind === kind)) return [];
    const { pending, deadLettered } = item;
    const failures = pending?.attempt ? `, after ${plural(pending.attempt, "failure")}` : "";
    return [
      ...(pending ? [`another look is due at ${timestamp(pending.due)}${failures}`] : []),
      ...(deadLettered ? [`it was dead-lettered at ${timestamp(deadLettered)}; each sweep tries again`] : []),
    ];
  });
  return [...(isLeased ? ["it is being reconciled now"] : []), ...facts];
}
