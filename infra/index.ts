// The package's public surface.
export { ConfigError, loadConfig, parseConfig } from "../shared/config/load.ts";
export type { Config } from "../shared/config/schema.ts";
export { Outboard, type OutboardProps } from "./stack/outboard.ts";
export { OutboardRemote, type OutboardRemoteProps } from "./stack/remote.ts";
export { OutboardStack } from "./stack/stack.ts";
