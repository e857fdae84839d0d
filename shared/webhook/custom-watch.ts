// A custom controller's watches in the webhook, whose answer an API server is waiting for.
import { createRequire } from "node:module";
import { createContext, Script } from "node:vm";
import { deployedPath } from "../config/deployed.ts";
import type { Controller } from "../sdk/definition.ts";
import { clock } from "../time.ts";

const LOAD_MS = 1500;
const CALL_MS = 250;
/** How long a custom controller that took too long is left out. */
const SKIP_FOR_MS = 60_000;

const call = new Script("run()");
const sandbox = createContext({});

/** Gives a function that runs `use` on the custom controller, and ends it if it does not return at once. */
export function timeLimited(file: string) {
  let controller: Controller | undefined;
  let skipUntil = 0;
  function within<T>(timeout: number, run: () => T): T {
    const started = clock.now();
    try {
      return call.runInContext(Object.assign(sandbox, { run }), { timeout });
    } finally {
      if (clock.now() - started >= timeout) skipUntil = clock.now() + SKIP_FOR_MS;
    }
  }
  return <T>(use: (controller: Controller) => T[]): T[] => {
    if (clock.now() < skipUntil) return [];
    const path = deployedPath(file);
    const loaded: Controller = controller ?? within(LOAD_MS, () => createRequire(path)(path).controller);
    controller = loaded;
    return within(CALL_MS, () => use(loaded));
  };
}
