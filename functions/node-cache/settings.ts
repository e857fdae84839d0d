import { type ClusterConfig, fields, type WithDryRun } from "../../shared/sdk.ts";

const { about, label, optional, section, text, url, withDefault } = fields;

const signingSecret = section({
  namespace: about(withDefault(label(63), "kube-system"), "The Secret's namespace"),
  name: about(text("the name of a Secret", /^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/), "The Secret's name"),
  key: about(withDefault(text("a key of that Secret", /^[\w.-]{1,253}$/), "secret"), "The key in the Secret"),
});

const webhook = section({
  url: about(url(/^https?:$/, "an http:// or https:// URL"), "Where to POST each notice"),
  // It is in the cluster because the configuration ends up in the functions' bundles.
  signingSecret: about(optional(signingSecret), "A Secret in the cluster, with which notices are signed"),
});

const dynatrace = section({
  namespace: about(
    withDefault(label(63), "dynatrace"),
    "Where the DynaKubes are. It must exist. Outboard gets the right to read its Secrets and ConfigMaps",
  ),
  version: about(
    withDefault(text("a DynaKube API version such as v1beta6", /^v\d+((alpha|beta)\d+)?$/), "v1beta6"),
    "The DynaKube API version that the cluster serves",
  ),
});

export const settings = section({
  webhook: about(optional(webhook), "Sends each notice to a receiver of yours"),
  dynatrace: about(optional(dynatrace), "Sends each notice to Dynatrace"),
});

export type Settings = WithDryRun<fields.Output<typeof settings>>;
export type WebhookConfig = fields.Output<typeof webhook>;
export type DynatraceConfig = fields.Output<typeof dynatrace>;

export const settingsOf = (cluster: Partial<ClusterConfig>) => cluster.nodeCache as Settings | undefined;
