// Findings about the deployment as a whole.

import { publicForm } from "../../infra/private-settings.ts";
import { describeDifference, differences } from "../../shared/config/drift.ts";
import { messageOf } from "../../shared/errors.ts";
import { describeScope } from "../../shared/fleet/control.ts";
import type { Finding } from "../../shared/sdk/cli.ts";
import { plural } from "../../shared/text.ts";
import { fromEach } from "../plugins.ts";
import type { Status } from "../status.ts";
import type { Target } from "../target.ts";

export function* checkDrift({ file, description, unconfirmed }: Target): Generator<Finding> {
  if (unconfirmed) {
    const fix = "look at the clusters function's log, and your own AWS rights";
    yield { check: "drift", problem: `the deployment does not give its configuration: ${unconfirmed}`, fix };
  }
  for (const difference of file ? differences(publicForm(file), description.config) : []) {
    const fix = "deploy the file, or bring it up to date";
    yield { check: "drift", cluster: difference.cluster, problem: describeDifference(difference), fix };
  }
}

export function* checkDeployment({ watcher, paused, queues, stoppedWatches }: Status): Generator<Finding> {
  if (watcher === "silent") {
    const fix = "look at the watcher function's log and its schedule; sweeps carry on meanwhile";
    yield { check: "watcher", problem: "no watcher holds the lease", fix };
  }
  for (const scope of paused) {
    yield {
      check: "paused",
      cluster: scope.cluster,
      problem: `${describeScope(scope)} is paused`,
      fix: "outboard resume",
    };
  }
  for (const { controller, dead } of queues.filter((queue) => queue.dead > 0)) {
    const fix = "see why with outboard redrive --show, mend that, and run outboard redrive";
    yield { check: "dead-letters", problem: `${controller} has ${plural(dead, "dead letter")}`, fix };
  }
  for (const { controller, reason } of stoppedWatches) {
    const fix = "correct that controller's watches, and deploy; its sweeps carry on meanwhile";
    yield { check: "watcher", problem: `the watches of ${controller} have stopped: ${reason}`, fix };
  }
}

/** One controller's check that fails is a finding, and hides no other's. */
export function checkedByControllers(
  target: Target,
  check: Parameters<typeof fromEach<Finding>>[1],
): Promise<Finding[]> {
  return fromEach(target, async (plugin, context) => {
    try {
      return (await check(plugin, context)) ?? [];
    } catch (error) {
      return [
        {
          check: "access",
          problem: `the checks of ${plugin.controller} failed: ${messageOf(error)}`,
          fix: "remove that cause, and run doctor again",
        },
      ];
    }
  });
}
