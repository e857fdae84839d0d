import type { z } from "zod";
import { dryRun, label, section, text, url } from "../fields.ts";

const webhook = section({
  url: url(/^https?:$/, "an http:// or https:// URL"),
  /** A Secret in the cluster, because the configuration ends up in the functions' bundles. */
  signingSecret: section({
    namespace: label(63).default("kube-system"),
    name: text("the name of a Secret", /^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/),
    key: text("a key of that Secret", /^[\w.-]{1,253}$/).default("secret"),
  }).optional(),
});

const dynatrace = section({
  namespace: label(63).default("dynatrace"),
  version: text("a DynaKube API version such as v1beta6", /^v\d+((alpha|beta)\d+)?$/).default("v1beta6"),
});

export const nodeCache = section({ webhook: webhook.optional(), dynatrace: dynatrace.optional(), dryRun: dryRun() });

export type WebhookConfig = z.output<typeof webhook>;
export type DynatraceConfig = z.output<typeof dynatrace>;
