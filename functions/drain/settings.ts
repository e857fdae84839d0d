import * as z from "zod/mini";
import { fields, messageOf, parseSelector, type WithDryRun } from "../../shared/sdk.ts";

const { about, choice, distinct, duration, expecting, list, optional, section, text, withDefault } = fields;
const HOUR = 3600;
/** In seconds, for a drain that has no deadline and is not under one of our hooks. */
export const DEFAULT_TIMEOUT = 900;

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
  lifecycleHooks: about(
    withDefault(list(text("a lifecycle hook's name", /^[\w/-]{1,255}$/)).check(distinct("a hook")), []),
    "The termination and launch hooks that are Outboard's to keep alive and to complete",
  ),
  timeout: about(
    optional(duration(1, 24 * HOUR)),
    "How long a drain may take under our hook, on a recommendation or for overdue maintenance, up to `24h`",
    "`15m`; none under a hook",
  ),
  maintenanceLeadTime: about(
    withDefault(duration(1, 14 * 24 * HOUR), HOUR),
    "How long before scheduled maintenance its drain is due",
  ),
  rebalance: about(
    withDefault(choice(["ignore", "cordon", "drain"]), "ignore"),
    "On a rebalance recommendation: `ignore`, `cordon` or `drain`. `cordon` is not paced, and leaves the Node in load balancers",
  ),
  rebalanceExpiry: about(
    withDefault(duration(1, 24 * HOUR), HOUR),
    "When a recommendation that nothing has followed is undone",
  ),
  maxConcurrent: about(
    withDefault(countOrShare, "10%"),
    "Nodes out of service for voluntary drains at once: a count, or a share of our Nodes, rounded down but not to 0",
  ),
  waitForReplacement: about(
    withDefault(duration(0, 24 * HOUR), 0),
    "How long a voluntary drain may wait for a replacement to be Ready",
  ),
  loadBalancerDelay: about(
    withDefault(duration(0, 600), 5),
    "The time from taking a Node out of load balancers to the first eviction",
  ),
  nodeSelector: about(
    optional(selector),
    "A label selector as for `kubectl -l`, such as `pool in (spot,batch)`",
    "every Node",
  ),
  includeNodesOf: about(
    withDefault(list(choice(["karpenter", "eksNodeGroups"])).check(distinct("one")), []),
    "`karpenter`, `eksNodeGroups` or both: drain their Nodes too",
  ),
});

export type Settings = WithDryRun<fields.Output<typeof settings>>;
