// Everything that the engine, the watcher and the controllers learn from outside comes through these four ports.
// The simulation replaces their methods before it loads a function.
export { aws } from "./aws/client.ts";
export { entropy } from "./ids.ts";
export { kubernetes } from "./kube/transport.ts";
export { clock } from "./time.ts";
