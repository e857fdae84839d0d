import { dryRun, label, section, url } from "../fields.ts";

export const nodeCache = section({
  webhook: section({ url: url(/^https?:$/, "an http:// or https:// URL") }).optional(),
  dynatrace: section({ namespace: label(63).default("dynatrace") }).optional(),
  dryRun: dryRun(),
});
