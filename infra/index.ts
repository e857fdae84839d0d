// The package's public surface.
import "./toolchain/require-node.ts";

export { type Config, ConfigError, loadConfig, parseConfig } from "./config.ts";
export { type ConfigInput, defineConfig } from "./define-config.ts";
export { OutboardAccess, type OutboardAccessProps } from "./stack/consent.ts";
export type { IController } from "./stack/controller.ts";
export { Outboard, type OutboardProps } from "./stack/outboard.ts";
export { OutboardRemote, type OutboardRemoteProps } from "./stack/remote.ts";
export { OutboardStack } from "./stack/stack.ts";
