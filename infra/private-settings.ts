// Which settings each function, and the template, may see. All of this is pure.
import { deployedForm } from "../shared/config/drift.ts";
import type { Config } from "../shared/config/schema.ts";
import { digest } from "../shared/ids.ts";
import { controllersOf } from "./controllers/registry.ts";

type Holder = Record<string, unknown>;
type Where = [list: "clusters" | "groups", name: string];

/** Replaces the settings of these controllers, wherever they stand. */
export function mapSettings(
  config: Config,
  names: readonly string[],
  change: (settings: Holder, name: string, holder?: Where) => unknown,
): Config {
  const inside = <T extends Holder>(holder: T, where?: Where): T => {
    const present = names.filter((name) => holder[name]);
    return {
      ...holder,
      ...Object.fromEntries(present.map((name) => [name, change(holder[name] as Holder, name, where)])),
    };
  };
  return {
    ...inside(config),
    clusters: config.clusters.map((cluster) => inside(cluster, ["clusters", cluster.name])),
    ...(config.groups && { groups: config.groups.map((group) => inside(group, ["groups", group.name])) }),
  };
}

export function withPrivateSettings(config: Pick<Config, "controllers">): string[] {
  return controllersOf(config).flatMap(({ controller, builtIn }) =>
    !builtIn || controller.privateSettings ? controller.name : [],
  );
}

/** The configuration for a function that runs the code of these controllers. */
export function configFor(config: Config, running: readonly string[]): Config {
  const hidden = withPrivateSettings(config).filter((name) => !running.includes(name));
  return mapSettings(deployedForm(config), hidden, ({ dryRun }) => ({ dryRun }));
}

/** The configuration for people to read. Of private settings it shows only whether they have changed. */
export function publicForm(config: Config): Config {
  return mapSettings(deployedForm(config), withPrivateSettings(config), ({ dryRun, ...own }) => ({
    dryRun,
    // The CDK numbers its tokens anew in each run.
    settings: `(digest ${digest(JSON.stringify(own).replace(/\$\{Token\[.*?\]\}/g, ""), 8)})`,
  }));
}
