import { webhookHandler } from "../../functions/webhook/handler.ts";
import { CONTROLLERS } from "../controllers.ts";

export const handler = webhookHandler(CONTROLLERS);
