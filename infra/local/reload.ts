// Puts an edited controller into a running local stack.
import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type BuildContext, context, type Plugin } from "esbuild";
import type { Config } from "../../shared/config/schema.ts";
import { digest } from "../../shared/ids.ts";
import { WATCHER } from "../../shared/names.ts";
import { listFor, whereEnabled } from "../../shared/sdk/definition.ts";
import { SOURCE_MAP_FILE } from "../../shared/telemetry/stack.ts";
import { pause } from "../../shared/time.ts";
import { describeCrds, describeDeployment } from "../cluster/describe.ts";
import { BadController, describeFailure } from "../controllers/module.ts";
import { deployedControllers, fileOf, type Registered } from "../controllers/registry.ts";
import { packagePath } from "../root.ts";
import { BUNDLE_OPTIONS, type Entry, entryOf, portableMap, SOURCE_MAPS, watchesEntryOf } from "../stack/bundle.ts";
import type { LocalStack } from "./stack.ts";

/** Polling survives editors that save by replacing the file, and folders that are mounted from elsewhere. */
const POLL_MS = 100;

const ownControllers = (config: Config) => deployedControllers(config).filter(({ builtIn }) => !builtIn);

/** Every file that the operator's controllers are made from. */
export function sourcesOf(config: Config): string[] {
  // An edit of a canary changes its revision, and so the stack's shape.
  return [...ownSourcesOf(config), ...(config.withCanaries ? ownSourcesOf(config.withCanaries) : [])];
}

function ownSourcesOf(config: Config): string[] {
  return ownControllers(config).flatMap((registered) => {
    const { controller, sources = [] } = registered;
    const crds = whereEnabled(controller, config).flatMap((enabled) => listFor(controller.crds, enabled));
    return [...sources, ...[...crds, ...(controller.files ?? [])].map((path) => fileOf(registered, path))];
  });
}

/** Yields once after each edit of those files, even one that was made while the caller was busy. */
export async function* editsOf(files: ReadonlySet<string>, signal: AbortSignal): AsyncGenerator<void> {
  const times = new Map<string, number | undefined>();
  const hasChanged = (file: string) => {
    const time = statSync(file, { throwIfNoEntry: false })?.mtimeMs;
    const isNews = times.has(file) && times.get(file) !== time;
    times.set(file, time);
    return isNews;
  };
  for (; !signal.aborted; await pause(POLL_MS, signal)) if ([...files].filter(hasChanged).length > 0) yield;
}

/** A digest of all but the controllers' code. While it stays the same, so do the stack and what the clusters need. */
export function shapeOf(config: Config): string {
  const description = describeDeployment(config);
  const declared = ownControllers(config).map(({ controller }) => {
    const { settings: _, iam, clusterIam, watches, for: kind, ...rest } = controller;
    const rights = typeof iam === "function" ? iam({ arn: (...parts) => parts.join(), config }) : iam;
    return [rest, kind, Boolean(watches ?? kind?.view), rights, clusterIam?.(whereEnabled(controller, config))];
  });
  return digest([config, description, describeCrds(config), declared]);
}

/** It keeps each build's parsed files, so that the next one reads only what was edited. */
export class Reloader implements AsyncDisposable {
  readonly #builds = new Map<string, { entry: Entry; context: Promise<BuildContext>; built?: string | undefined }>();

  /** Makes the first builds, so that the first edit need not wait for them. */
  async prepare(config: Config): Promise<void> {
    await Promise.all(ownControllers(config).map((registered) => this.#buildAll(registered)));
  }

  /** Gives the names of the controllers whose code has changed. Each is swept, so that the edit shows at once. */
  async reload(stack: LocalStack, config: Config): Promise<string[]> {
    const built = await Promise.all(ownControllers(config).map((registered) => this.#buildAll(registered)));
    const changed = built.filter(({ own }) => own.isNew);
    for (const { name, own, watches } of changed) {
      const write = (owner: string, files: Record<string, string>) => {
        const target = stack.functions.get(owner);
        if (target) for (const [file, text] of Object.entries(files)) writeFileSync(join(target.spec.dir, file), text);
        target?.retireWorkers();
      };
      write(name, { "index.cjs": own.code, [SOURCE_MAP_FILE]: own.map });
      if (watches) for (const owner of [WATCHER, "webhook"]) write(owner, { [`${name}-watches.cjs`]: watches.code });
      await stack.sweep(name);
    }
    if (changed.some(({ watches }) => watches)) await stack.restartWatcher();
    return changed.map(({ name }) => name);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all([...this.#builds.values()].map(async (build) => (await build.context).dispose()));
  }

  async #buildAll(registered: Registered) {
    const { name, watches: declared, for: kind } = registered.controller;
    const [own, watches] = await Promise.all([
      this.#build(entryOf(registered)),
      (declared ?? kind?.view) && this.#build(watchesEntryOf(registered)),
    ]);
    return { name, own, watches };
  }

  async #build(entry: Entry) {
    const contents = (): { contents: string; resolveDir: string } => ({
      contents: build.entry.source,
      resolveDir: packagePath(),
    });
    const options = {
      ...BUNDLE_OPTIONS,
      ...SOURCE_MAPS,
      entryPoints: ["entry:index"],
      plugins: [virtualEntry(contents)],
    };
    const build = this.#builds.get(entry.name) ?? { entry, context: context(options), built: undefined };
    this.#builds.set(entry.name, Object.assign(build, { entry }));
    const { outputFiles = [] } = await (await build.context).rebuild().catch((error: unknown) => {
      throw new BadController(`${entry.name}: ${describeFailure(error)}`);
    });
    const [code = "", map = ""] = [".js", ".map"].map(
      (end) => outputFiles.find(({ path }) => path.endsWith(end))?.text,
    );
    // Two texts that give the same code may still have their lines in other places.
    const isNew = digest([code, map]) !== build.built;
    build.built = digest([code, map]);
    return { code, map: portableMap(map, entry), isNew };
  }
}

function virtualEntry(contents: () => { contents: string; resolveDir: string }): Plugin {
  return {
    name: "entry",
    setup({ onResolve, onLoad }) {
      onResolve({ filter: /^entry:/ }, ({ path }) => ({ path, namespace: "entry" }));
      onLoad({ filter: /./, namespace: "entry" }, contents);
    },
  };
}
