// What a deployment says about itself, worked out from the controllers' declarations.
import { type Group, listedIn, standInFor } from "../../shared/config/groups.ts";
import type { ClusterConfig, Config } from "../../shared/config/schema.ts";
import { type Description, joinProfiles, type Offer, type Profile } from "../../shared/fleet/description.ts";
import { digest } from "../../shared/ids.ts";
import { HEALTH_CONTROLLER } from "../../shared/names.ts";
import { controllersOf, deployedControllers, type Registered } from "../controllers/registry.ts";
import { publicForm } from "../private-settings.ts";
import { packageVersion } from "../root.ts";
import { crdsOf } from "./crds.ts";
import { profileOf, type Running, runningIn } from "./profile.ts";

/** What runs in a cluster that has joined the group, and is selected wherever it may be. */
export function runningInGroup(group: Group, config: Config, others: Partial<ClusterConfig> = {}): Running[] {
  const cluster = { ...others, ...standInFor(group, Object.keys(config)) };
  return runningIn(cluster, { ...config, clusters: [...listedIn(config), cluster] });
}

/** Each controller of each group, and once each of those that are in no group. */
export function offeredIn(config: Config): { running: Running; group: Group | undefined }[] {
  const { groups = [] } = config;
  const own = groups.flatMap((group) =>
    runningInGroup(group, config).flatMap((running) => (group[running.controller.name] ? { running, group } : [])),
  );
  const anyGroup = { name: "any", selector: "", accounts: [] };
  const everywhere = groups.length > 0 ? runningInGroup(anyGroup, config) : [];
  return [...everywhere.map((running) => ({ running, group: undefined })), ...own];
}

function selectorOf({ controller: { scope, serves }, enabled }: Running): string | undefined {
  const served = scope === "fleet" ? serves?.(enabled.settings) : undefined;
  return served === "listed" ? undefined : served?.selector;
}

function partOf(running: Running, group: Group | undefined, config: Config): Profile {
  const alone = (each: Running) =>
    profileOf(each.enabled.cluster, each.enabled.config, [
      { ...each, canary: running.canary && (each.canary ?? running.canary) },
    ]);
  if (!group || typeof running.controller.rbac !== "function") return alone(running);
  // Its rights may depend on another controller's settings, which the cluster may get from another group.
  const beside = (config.groups ?? []).flatMap((other) =>
    runningInGroup(group, config, standInFor(other)).filter(({ controller }) => controller === running.controller),
  );
  return { ...alone(running), rules: joinProfiles(beside.map(alone)).rules };
}

function refusalOnEks({ controller, enabled: { cluster, config } }: Running): string | undefined {
  const clusters = [...listedIn(config), { ...cluster, eks: "any" }];
  let refusal: string | undefined;
  controller.validate?.({ ...config, clusters }, (_, message) => {
    refusal ??= `${controller.name} ${message}`;
  });
  return refusal;
}

/** A user's controller that works on the fleet as a whole could carry anything from one cluster into another. */
function needsApproval({ controller, builtIn, enabled }: Running): boolean {
  if (controller.name === HEALTH_CONTROLLER) return false;
  const { scope, reconcileFleetKey, sweepFleet, onEvent } = controller;
  const spansClusters = scope === "fleet" || (!builtIn && Boolean(reconcileFleetKey ?? sweepFleet ?? onEvent));
  return controller.needsApproval?.(enabled.settings) ?? spansClusters;
}

/** Each distinct profile is kept once, with the controllers that it was made from. */
function catalogOf(config: Config) {
  const profiles = new Map<string, { index: number; running: Running[] }>();
  const add = (profile: Profile, running: Running[]) => {
    // A canary may differ in nothing but the content of its CRDs.
    const canaries = running.flatMap(({ controller, canary }) => (canary ? controller.name : []));
    const text = JSON.stringify({ ...profile, ...(canaries.length > 0 && { canaries }) });
    if (!profiles.has(text)) profiles.set(text, { index: profiles.size, running });
    return profiles.get(text)?.index ?? -1;
  };
  const listed = { ...config, clusters: listedIn(config) };
  const positions = listed.clusters.map((cluster) => add(profileOf(cluster, listed), runningIn(cluster, listed)));
  // The CDK numbers its tokens anew in each run.
  const tokens = [...new Set(JSON.stringify(config.groups ?? []).match(TOKEN))];
  const offers = offeredIn(listed).map(({ running, group }): Offer => {
    const stable = { ...running, canary: undefined };
    const settings = JSON.stringify(sorted(running.enabled.settings));
    return {
      controller: running.controller.name,
      group: group?.name ?? "",
      selector: selectorOf(running),
      digest: digest(
        settings.replace(TOKEN, (token) => String(tokens.indexOf(token))),
        8,
      ),
      needsApproval: needsApproval(running) || (running.canary !== undefined && needsApproval(running.canary)),
      refusalOnEks: refusalOnEks(running),
      profile: add(partOf(stable, group, listed), [stable]),
      canaryProfile: running.canary && add(partOf(running, group, listed), [running]),
    };
  });
  return { profiles, positions, offers };
}

const TOKEN = /\$\{Token\[.*?\]\}/g;

/** The order of keys means nothing. */
function sorted(value: unknown): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(sorted);
  return Object.fromEntries(
    Object.keys(value)
      .sort()
      .map((key) => [key, sorted(Reflect.get(value, key))]),
  );
}

export function describeDeployment(config: Config): Description {
  const { profiles, positions, offers } = catalogOf(config);
  const deployed = deployedControllers(config);
  const named = (chosen: (each: Registered) => unknown) =>
    deployed.filter(chosen).map(({ controller }) => controller.name);
  return {
    version: packageVersion(),
    config: publicForm(config),
    events: Object.fromEntries(
      deployed.map(({ controller: { name, awsEvents = {} } }) => [name, Object.values(awsEvents)]),
    ),
    controllers: named(() => true),
    withOwnCli: named(({ controller, builtIn }) => controller.cli && !builtIn),
    diagnosed: named(({ controller }) => controller.diagnose),
    tenured: controllersOf(config).flatMap(({ controller }) => (controller.tracksTenure ? controller.name : [])),
    shortNames: Object.fromEntries(
      [...profiles.values()]
        .flatMap(({ running }) => running.flatMap(crdsOf))
        .flatMap(({ metadata, spec: { names } }) => (names.shortNames ? [[metadata.name, names.shortNames]] : [])),
    ),
    profiles: [...profiles.keys()].map((text) => JSON.parse(text)),
    profileOf: positions,
    offers,
  };
}

/** Each CRD once, and for each of the description's profiles the positions of its own. */
export function describeCrds(config: Config) {
  const texts = [...catalogOf(config).profiles.values()].map(({ running }) =>
    running.flatMap(crdsOf).map((crd) => JSON.stringify(crd)),
  );
  const distinct = [...new Set(texts.flat())];
  return {
    crds: distinct.map((text): unknown => JSON.parse(text)),
    byProfile: texts.map((own) => own.map((text) => distinct.indexOf(text))),
  };
}
