// What other controllers may use of this one: its settings, and its ledger for reading.
export { type Claim, LEDGERS, ledgerKeys } from "./ledger/items.ts";
export { memberOf, NETWORKS, type Network, networkKey } from "./ledger/network.ts";
export { podCidrsOf } from "./node.ts";
export { CLUSTER_CIDRS } from "./pools.ts";
export { clustersOfNetwork, networkOf, settingsOf as podCidrSettingsOf } from "./settings.ts";
