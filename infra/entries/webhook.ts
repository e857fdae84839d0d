import * as builtIn from "../../functions/index.ts";
import { webhookHandler } from "../../shared/webhook/handler.ts";

export const handler = webhookHandler(Object.values(builtIn));
