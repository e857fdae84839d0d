// The controllers that a configuration can switch on: the runtime's own, the built-in ones, and the operator's.

import { existsSync } from "node:fs";
import { dirname, normalize, relative, resolve } from "node:path";
import { en } from "zod/locales";
import type * as z from "zod/mini";
import { config as configureZod } from "zod/mini";
import * as builtIns from "../../functions/index.ts";
import clusters from "../../shared/clusters/controller.ts";
import { canaryOf } from "../../shared/config/canary.ts";
import { withStandIns } from "../../shared/config/groups.ts";
import { describeIssue } from "../../shared/config/issues.ts";
import type { Config } from "../../shared/config/schema.ts";
import { MB, readText } from "../../shared/config/text-file.ts";
import { messageOf } from "../../shared/errors.ts";
import { kebab } from "../../shared/names.ts";
import { isCustom } from "../../shared/sdk/custom-resource.ts";
import { type Controller, whereEnabled } from "../../shared/sdk/definition.ts";
import { crdFor, optionsSchema } from "../cluster/custom-resource.ts";
import { packagePath } from "../root.ts";
import { clashOf, declarationSchema, inconsistencyIn } from "./check.ts";
import { BadController, loadModule, resolveSource } from "./module.ts";

// Without a language, zod/mini says only "Invalid input". Every copy of zod in the process shares this setting.
if (!configureZod().localeError) configureZod(en());

export interface Registered {
  controller: Controller;
  /** Its default export is the controller. */
  file: string;
  /** Where the files that it names are looked for. */
  dirs: string[];
  builtIn: boolean;
  /** For one of the operator's own: a digest of its code. */
  revision?: string;
  /** The files that its code was compiled from, if it is the operator's. */
  sources?: string[];
}

function builtIn(controller: Controller, ...folder: string[]): Registered {
  const file = packagePath(...folder, "controller.ts");
  return { controller, file, dirs: [dirname(file)], builtIn: true };
}

const BUILT_IN = [
  builtIn(clusters, "shared", "clusters"),
  ...(Object.values(builtIns) as Controller[])
    .sort((a, b) => a.name.localeCompare(b.name, "en"))
    .map((controller) => builtIn(controller, "functions", kebab(controller.name))),
];

/** By file. Loading a configuration reads its controllers afresh. */
const loaded = new Map<string, Registered>();

/** Loads and checks the operator's controllers, and gives their files. */
export function loadControllers(sources: readonly string[], dir: string): string[] {
  const files = [...new Set(sources.map((source) => resolveSource(source, dir)))];
  for (const file of files) loaded.delete(file);
  const all = controllersOf({ controllers: files });
  // Backwards, so that of two with one name the later is blamed.
  for (const each of all.filter(({ builtIn }) => !builtIn).reverse()) {
    const clash = clashOf(
      each.controller,
      all.filter((other) => other !== each).map(({ controller }) => controller),
    );
    if (clash) throw blame(each, clash);
  }
  return files;
}

export function controllersOf({ controllers = [] }: Pick<Config, "controllers">): Registered[] {
  return [...BUILT_IN, ...controllers.map((file) => loaded.get(file) ?? load(file))];
}

/** Those that run in at least one cluster, or would in one that joins. */
export function deployedControllers(config: Config): Registered[] {
  const whole = withStandIns(config);
  return controllersOf(config).filter(({ controller }) => whereEnabled(controller, whole).length > 0);
}

/** The second version of a controller, if it has one, and the configuration as that version reads it. */
export function canaryIn(
  config: Config,
  name: string,
): { registered: Registered; config: Config; selector: string } | undefined {
  const [{ withCanaries, canaries }, canary] = [config, canaryOf(config, name)];
  const registered =
    canary && withCanaries && controllersOf(withCanaries).find(({ controller }) => controller.name === name);
  return registered && { registered, config: { ...withCanaries, canaries }, selector: canary.selector };
}

function load(file: string): Registered {
  const { exported, dirs, sources, revision } = loadModule(file);
  const registered = { controller: exported as Controller, file, dirs, sources, builtIn: false, revision };
  if (typeof exported !== "object" || exported === null || !("name" in exported)) {
    throw blame(
      registered,
      "its default export must be a controller, as in export default defineController({ name, ... })",
    );
  }
  checked(registered, "", declarationSchema, () => exported);
  const inconsistency = inconsistencyIn(registered.controller);
  if (inconsistency) throw blame(registered, inconsistency);
  const { crds, cli, for: own, owns = [] } = registered.controller;
  for (const path of [...(Array.isArray(crds) ? crds : []), ...(cli ? [cli] : [])]) fileOf(registered, path);
  for (const { kind, definition } of [...(own ? [own] : []), ...owns].filter(isCustom)) {
    const options = checked(registered, kind, optionsSchema, definition);
    blaming(registered, `the schema of ${kind}`, () => crdFor(options));
  }
  bundledFilesOf(registered);
  loaded.set(file, registered);
  return registered;
}

export function blame({ file }: Pick<Registered, "file">, problem: string): BadController {
  return new BadController(`${relative(process.cwd(), file)}: ${problem}`);
}

/** Runs a part of a declaration that is code, and checks what it gives. */
export function checked<T>(registered: Registered, field: string, schema: z.ZodMiniType, evaluate: () => T): T {
  let value: T;
  try {
    value = evaluate();
  } catch (error) {
    throw blame(registered, `${field} threw: ${messageOf(error)}`);
  }
  const issues = schema.safeParse(value).error?.issues ?? [];
  const problems = issues.flatMap((issue) =>
    describeIssue({ ...issue, path: [...(field ? [field] : []), ...issue.path] }),
  );
  if (problems.length > 0) throw blame(registered, problems.slice(0, 3).join("; "));
  return value;
}

function blaming<T>(registered: Registered, what: string, evaluate: () => T): T {
  try {
    return evaluate();
  } catch (error) {
    throw blame(registered, `${what}: ${messageOf(error)}`);
  }
}

/** The text of each file that it declares in `files`. */
export function bundledFilesOf(registered: Registered): Record<string, string> {
  const read = (path: string) => {
    const file = fileOf(registered, path);
    return [normalize(path), blaming(registered, path, () => readText(file, MB))];
  };
  return Object.fromEntries((registered.controller.files ?? []).map(read));
}

/** A file that a controller names. */
export function fileOf(registered: Registered, path: string): string {
  const found = registered.dirs.map((dir) => resolve(dir, path)).find(existsSync);
  if (found) return found;
  throw blame(registered, `it names ${path}, which is not in ${registered.dirs.join(" or ")}`);
}
