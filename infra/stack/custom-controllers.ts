// What the watcher and the webhook are told of the operator's own controllers.

import { selects } from "../../shared/config/groups.ts";
import type { Config } from "../../shared/config/schema.ts";
import { CUSTOM_CONTROLLERS_FILE, type CustomController } from "../../shared/sdk/custom-controllers.ts";
import { whereEnabled } from "../../shared/sdk/definition.ts";
import { newKindsOf } from "../controllers/canary.ts";
import { canaryIn, deployedControllers } from "../controllers/registry.ts";
import { bundle, watchesEntryOf } from "./bundle.ts";

export function customControllerFiles(config: Config): Record<string, string> {
  const files: Record<string, string> = {};
  const customs = deployedControllers(config).filter(({ builtIn }) => !builtIn);
  const described = customs.map((registered): CustomController => {
    const { name, scope, for: kind, owns, watches, serves } = registered.controller;
    if (!watches && !kind?.view && !serves) return { name, scope, for: kind, owns };
    const file = `${name}-watches.cjs`;
    files[file] = bundle(watchesEntryOf(registered));
    return { name, scope, file };
  });
  return { ...files, [CUSTOM_CONTROLLERS_FILE]: JSON.stringify([...described, ...canaryControllers(config)]) };
}

export function canaryControllers(config: Config): CustomController[] {
  return deployedControllers(config).flatMap(({ controller }) => {
    const { name, scope, for: kind } = controller;
    const canary = canaryIn(config, name);
    const owns = canary ? newKindsOf(controller, canary.registered.controller) : [];
    if (!canary || owns.length === 0) return [];
    const { selector } = canary;
    const listed = whereEnabled(controller, config).flatMap(({ cluster }) =>
      !cluster.joined && selects(selector, cluster) ? cluster.name : [],
    );
    return { name, scope, for: kind, owns, canary: { listed, selector } };
  });
}

/** The controllers whose watches are a function of their settings. */
export function watchingBySettings(config: Config): string[] {
  return deployedControllers(config).flatMap(({ controller: { name, watches } }) =>
    typeof watches === "function" ? name : [],
  );
}
