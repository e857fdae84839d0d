// A guest is a controller of the operator's own, as the watcher and the webhook know it. Those two serve every
// controller, so they never load a guest's code beside their own.
import { readDeployedFile } from "../config/deployed.ts";
import type { Controller } from "./definition.ts";

export const GUESTS_FILE = "guests.json";

export interface Guest extends Pick<Controller, "name" | "scope" | "for" | "owns"> {
  /** For one whose watches are code: the bundle that has them. Otherwise they follow from `for` and `owns`. */
  file?: string;
}

export function deployedGuests() {
  const guests = readDeployedFile<Guest[]>(GUESTS_FILE);
  return {
    declared: guests.filter(({ file }) => !file) as Controller[],
    coded: guests.filter((guest): guest is Guest & { file: string } => guest.file !== undefined),
  };
}
