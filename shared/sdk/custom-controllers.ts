// A custom controller is a controller of the operator's own, as the watcher and the webhook know it. Those two serve every
// controller, so they never load a custom controller's code beside their own.

import { readDeployedFile } from "../config/deployed.ts";
import { selects } from "../config/groups.ts";
import type { ClusterConfig } from "../config/schema.ts";
import type { Controller } from "./definition.ts";
import { childWatch } from "./watch.ts";

export const CUSTOM_CONTROLLERS_FILE = "custom-controllers.json";

export interface CustomController extends Pick<Controller, "name" | "scope" | "for" | "owns"> {
  /** For one whose watches are code: the bundle that has them. Otherwise they follow from `for` and `owns`. */
  file?: string;
  /** Set if this stands only for the kinds that a canary adds: the listed clusters that it serves, and its selector. */
  canary?: { listed: string[]; selector: string };
}

/** A canary's other watches are the stable version's. */
function controllerOf(custom: CustomController): Controller {
  const { name, scope, for: kind, owns = [], canary } = custom;
  if (!canary || !kind) return custom as Controller;
  const isSelected = (cluster: ClusterConfig) =>
    cluster.joined ? selects(canary.selector, cluster) : canary.listed.includes(cluster.name);
  const watches = owns.map((owned) => childWatch({ name }, kind, owned));
  return { name, ...(scope && { scope }), watches: ({ cluster }) => (isSelected(cluster) ? watches : []) };
}

export function deployedCustomControllers() {
  const customs = readDeployedFile<CustomController[]>(CUSTOM_CONTROLLERS_FILE);
  return {
    declared: customs.filter(({ file }) => !file).map(controllerOf),
    coded: customs.filter((custom): custom is CustomController & { file: string } => custom.file !== undefined),
  };
}
