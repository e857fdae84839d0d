// A configuration that is written in code.

import { join } from "node:path";
import type * as builtIns from "../functions/index.ts";
import type { ControllerSource } from "../shared/config/canary.ts";
import type { Group } from "../shared/config/groups.ts";
import type { Config as BaseConfig, ClusterConfig } from "../shared/config/schema.ts";
import type { Controller, WithDryRun } from "../shared/sdk/definition.ts";
import { type Config, parseConfig } from "./config.ts";

/** As in the file: a key with a default may be left out, and a duration is text. */
type Written<T> = T extends number
  ? "seconds" extends keyof T
    ? `${number}${string}`
    : T
  : T extends readonly (infer Item)[]
    ? readonly Written<Item>[]
    : T extends object
      ? { [Key in keyof T]?: Written<T[Key]> | undefined }
      : T;

/** Without its index signature, which would let any misspelt key through. */
type Declared<T> = { [Key in keyof T as string extends Key ? never : Key]: T[Key] };

type SettingsOf<Controllers> = {
  [Name in keyof Controllers]?: Controllers[Name] extends Controller<infer Settings, infer _>
    ? Written<WithDryRun<Settings>> | undefined
    : never;
};

/** What `outboard.yaml` holds. `Own` has the operator's controllers by name, as in `{ greetings: typeof greetings }`. */
export type ConfigInput<Own = object> = Written<
  Omit<Declared<BaseConfig>, "clusters" | "groups" | "controllers" | "canaries" | "withCanaries">
> &
  SettingsOf<typeof builtIns & Own> & {
    controllers?: readonly ControllerSource[];
    clusters?: readonly ({ name: string; labels?: Record<string, string> } & Written<
      Omit<Declared<ClusterConfig>, "joined" | "labels">
    > &
      SettingsOf<typeof builtIns & Own>)[];
    groups?: readonly ({ name: string; selector: string } & Written<Declared<Group>> &
      SettingsOf<typeof builtIns & Own>)[];
  };

/**
 * Checks a configuration as `loadConfig` checks a file. Ids, ARNs and URLs may be CDK tokens.
 *
 * @param dir What paths are relative to. The default is the working directory.
 * @example
 * const config = defineConfig({ clusters: [{ name: "east", eks: cluster.clusterName }] });
 */
export function defineConfig<Own = object>(input: NoInfer<ConfigInput<Own>>, dir = "."): Config {
  return parseConfig(input, join(dir, "defineConfig"));
}
