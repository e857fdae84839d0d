import { dryRun, section } from "../fields.ts";

export const balancer = section({ dryRun: dryRun() });
