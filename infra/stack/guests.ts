// What the watcher and the webhook are told of the operator's own controllers.
import type { Config } from "../../shared/config/schema.ts";
import { GUESTS_FILE, type Guest } from "../../shared/sdk/guests.ts";
import { deployedControllers } from "../controllers/registry.ts";
import { bundle, watchesEntryOf } from "./bundle.ts";

export function guestFiles(config: Config): Record<string, string> {
  const files: Record<string, string> = {};
  const guests = deployedControllers(config).filter(({ builtIn }) => !builtIn);
  const described = guests.map((registered): Guest => {
    const { name, scope, for: kind, owns, watches, serves } = registered.controller;
    if (!watches && !kind?.view && !serves) return { name, scope, for: kind, owns };
    const file = `${name}-watches.cjs`;
    files[file] = bundle(watchesEntryOf(registered));
    return { name, scope, file };
  });
  return { ...files, [GUESTS_FILE]: JSON.stringify(described) };
}

/** The controllers whose watches are a function of their settings. */
export function watchingBySettings(config: Config): string[] {
  return deployedControllers(config).flatMap(({ controller: { name, watches } }) =>
    typeof watches === "function" ? name : [],
  );
}
