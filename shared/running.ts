// Which piece of work the current call belongs to. AWS clients that no context handed out find their gate here.
import { AsyncLocalStorage } from "node:async_hooks";

export interface Running {
  /** What each line that it logs says about it. */
  readonly about: Record<string, string>;
  /** Throws if the work has been stopped or paused. In a dry run it logs the action and says no. */
  mayWrite(action: string): Promise<boolean>;
}

/** Everything that a reconcile starts keeps its value, however late it runs. */
export const running = new AsyncLocalStorage<Running>();
