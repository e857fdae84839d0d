import { fields, type WithDryRun } from "../../shared/sdk.ts";

const { about, choice, distinct, duration, list, notEmpty, optional, section, text, withDefault } = fields;

const families = list(choice(["ipv4", "ipv6"])).check(notEmpty("give ipv4, ipv6 or both"), distinct("a family"));

export const settings = section({
  clusterId: about(
    optional(text("the id in the cluster's EC2 tags")),
    "An instance found by name must have the tag `kubernetes.io/cluster/<id>` or `KubernetesCluster=<id>`",
    "the cluster's name",
  ),
  ipFamilies: about(withDefault(families, ["ipv4"]), "Which addresses a Node gets, in order: `ipv4`, `ipv6` or both"),
  deleteGracePeriod: about(
    withDefault(duration(1, 24 * 3600), 300),
    "How long an instance must be unknown, and its Node unready, before the Node is deleted",
  ),
});

export type Settings = WithDryRun<fields.Output<typeof settings>>;
