import { type ClusterConfig, fields, type WithDryRun } from "../../shared/sdk.ts";

const { label, optional, section, text, url, withDefault } = fields;

const signingSecret = section({
  namespace: withDefault(label(63), "kube-system"),
  name: text("the name of a Secret", /^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/),
  key: withDefault(text("a key of that Secret", /^[\w.-]{1,253}$/), "secret"),
});

const webhook = section({
  url: url(/^https?:$/, "an http:// or https:// URL"),
  /** A Secret in the cluster, because the configuration ends up in the functions' bundles. */
  signingSecret: optional(signingSecret),
});

const dynatrace = section({
  namespace: withDefault(label(63), "dynatrace"),
  version: withDefault(text("a DynaKube API version such as v1beta6", /^v\d+((alpha|beta)\d+)?$/), "v1beta6"),
});

export const settings = section({ webhook: optional(webhook), dynatrace: optional(dynatrace) });

export type Settings = WithDryRun<fields.Output<typeof settings>>;
export type WebhookConfig = fields.Output<typeof webhook>;
export type DynatraceConfig = fields.Output<typeof dynatrace>;

export const settingsOf = (cluster: Partial<ClusterConfig>) => cluster.nodeCache as Settings | undefined;
