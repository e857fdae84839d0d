import * as builtIn from "../../functions/index.ts";
import { watcherHandler } from "../../shared/watcher/handler.ts";

export const handler = watcherHandler(Object.values(builtIn));
