import * as z from "zod/mini";
import { fields, messageOf, parseSelector, type WithDryRun } from "../../shared/sdk.ts";

const { choice, distinct, duration, expecting, list, optional, section, text, withDefault } = fields;
const HOUR = 3600;

const countOrShare = z.pipe(
  z.transform((value) => (typeof value === "number" ? String(value) : value)),
  text("a number of Nodes from 1, or a share from 1% to 100%", /^([1-9]\d{0,4}|([1-9]\d?|100)%)$/),
);

const selector = z.string(expecting("a label selector such as pool=spot,!gpu")).check(
  z.superRefine((value, context) => {
    try {
      parseSelector(value);
    } catch (error) {
      context.addIssue({ code: "custom", message: `must be a label selector, but ${messageOf(error)}` });
    }
  }),
);

export const settings = section({
  lifecycleHooks: withDefault(list(text("a lifecycle hook's name", /^[\w/-]{1,255}$/)).check(distinct("a hook")), []),
  /** How long a drain may take where the time is ours to give: under a hook that we hold, or on a recommendation. */
  timeout: withDefault(duration(1, 24 * HOUR), 900),
  maintenanceLeadTime: withDefault(duration(1, 14 * 24 * HOUR), HOUR),
  rebalance: withDefault(choice(["ignore", "cordon", "drain"]), "ignore"),
  rebalanceExpiry: withDefault(duration(1, 24 * HOUR), HOUR),
  maxConcurrent: withDefault(countOrShare, "10%"),
  waitForReplacement: withDefault(duration(0, 24 * HOUR), 0),
  loadBalancerDelay: withDefault(duration(0, 600), 5),
  nodeSelector: optional(selector),
  includeNodesOf: withDefault(list(choice(["karpenter", "eksNodeGroups"])).check(distinct("one")), []),
});

export type Settings = WithDryRun<fields.Output<typeof settings>>;
