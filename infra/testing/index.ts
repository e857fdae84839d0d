// `outboard-k8s/testing`: tests of controllers, on clusters in memory or on real API servers.
export type { Call, Reply, Service } from "../local/call.ts";
export { json, refusal } from "../local/call.ts";
export { ApiProxy, type KubeCall, type KubeFault, kubeStatus } from "./api-proxy.ts";
export type { Cluster } from "./cluster.ts";
export { type Deployed, type Faults, runCli } from "./deployed.ts";
export { follow } from "./follow.ts";
export { MOTO_ACCOUNT, startMoto } from "./moto.ts";
export { awsError, type Simulation } from "./simulation/index.ts";
export { type SimulationOptions, startSimulation } from "./unit.ts";
export { gate, until } from "./wait.ts";
export { type DeployOptions, startWorld, type TestConfig, World } from "./world.ts";
