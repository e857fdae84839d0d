// A guest is a controller of the operator's own, as the watcher and the webhook know it. Those two serve every
// controller, so they never load a guest's code beside their own.

import { readDeployedFile } from "../config/deployed.ts";
import { selects } from "../config/groups.ts";
import type { ClusterConfig } from "../config/schema.ts";
import type { Controller } from "./definition.ts";
import { childWatch } from "./watch.ts";

export const GUESTS_FILE = "guests.json";

export interface Guest extends Pick<Controller, "name" | "scope" | "for" | "owns"> {
  /** For one whose watches are code: the bundle that has them. Otherwise they follow from `for` and `owns`. */
  file?: string;
  /** Set if this stands only for the kinds that a canary adds: the listed clusters that it serves, and its selector. */
  canary?: { listed: string[]; selector: string };
}

/** A canary's other watches are the stable version's. */
function controllerOf(guest: Guest): Controller {
  const { name, scope, for: kind, owns = [], canary } = guest;
  if (!canary || !kind) return guest as Controller;
  const isSelected = (cluster: ClusterConfig) =>
    cluster.joined ? selects(canary.selector, cluster) : canary.listed.includes(cluster.name);
  const watches = owns.map((owned) => childWatch({ name }, kind, owned));
  return { name, ...(scope && { scope }), watches: ({ cluster }) => (isSelected(cluster) ? watches : []) };
}

export function deployedGuests() {
  const guests = readDeployedFile<Guest[]>(GUESTS_FILE);
  return {
    declared: guests.filter(({ file }) => !file).map(controllerOf),
    coded: guests.filter((guest): guest is Guest & { file: string } => guest.file !== undefined),
  };
}
