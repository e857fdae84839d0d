// A canary is a second version of one of the operator's controllers, which serves the clusters that it selects.
import * as z from "zod/mini";
import type { Resource } from "../kube/resources.ts";
import { about, expecting, optional, section, text } from "./fields.ts";
import { selector } from "./groups.ts";

/** What a deployment knows of one. */
export interface Canary {
  controller: string;
  selector: string;
  /** A digest of its code. A verdict on one revision does not hold for the next. */
  revision: string;
  /** The kinds of children that the stable version does not have. */
  newKinds: Resource[];
}

/** Its function and its queue have this name, as a controller's have the controller's. */
export const canaryNameOf = (controller: string) => `${controller}Canary`;

export const canaryNamesIn = ({ canaries = [] }: { canaries?: Canary[] | undefined }) =>
  canaries.map(({ controller }) => canaryNameOf(controller));

export const canaryOf = ({ canaries }: { canaries?: Canary[] | undefined }, name: string) =>
  canaries?.find(({ controller }) => controller === name);

const file = () => text("the path of a file, or the name of a package");
const mapping = section({ use: file(), canary: optional(section({ use: file(), selector: selector() })) });
const source = z.union([file(), mapping]);
// A union would say only that neither fits.
source._zod.run = (payload, context) =>
  (typeof payload.value === "object" && payload.value ? mapping : file())._zod.run(payload, context);

export type ControllerSource = z.output<typeof source>;

export const controllerSources = about(
  optional(z.array(source, expecting("a list"))),
  "Your own controllers: files, relative to this one, or names of npm packages. `{ use, canary: { use, selector } }` adds a [canary](../guides/canary.md)",
);
