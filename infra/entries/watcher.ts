// The watcher needs every controller's filters. They meet here, because functions never import each other.
import { watcherHandler } from "../../functions/watcher/handler.ts";
import { CONTROLLERS } from "../controllers.ts";

export const handler = watcherHandler(CONTROLLERS);
