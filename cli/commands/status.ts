import type { Command } from "commander";
import { messageOf } from "../../shared/errors.ts";
import { describeScope } from "../../shared/fleet/control.ts";
import { report, table, warn } from "../../shared/terminal.ts";
import { pause } from "../../shared/time.ts";
import { renderCanary } from "../canary.ts";
import { withSections } from "../plugins.ts";
import { membershipFindings, readStatus, type Status } from "../status.ts";
import { JSON_OPTION, operating, withTarget } from "../target.ts";

const REFRESH_MS = 3000;

export function status(program: Command): void {
  operating(program, "status", "show clusters, watcher, queues and ranges")
    .option("--watch", "keep it live, until interrupted")
    .option(...JSON_OPTION)
    .action(
      withTarget<{ watch?: boolean }>(async (target, options) => {
        const show = async () => {
          const status = await readStatus(target);
          const { data, text } = await withSections(target, "status", {}, { data: status, text: render(status) });
          if (options.watch && !options.json) console.clear();
          report(options, data, () => text);
        };
        await show();
        while (options.watch) {
          await pause(REFRESH_MS);
          await show().catch((error: unknown) => warn(messageOf(error)));
        }
      }),
    );
}

function render(status: Status): string {
  const { deployment, watcher, paused, clusters, queues, stoppedWatches } = status;
  const hasGroups = clusters.some(({ groups }) => groups);
  const headline = [
    `${deployment}: the watcher is ${watcher}`,
    ...paused.map((scope) => `! PAUSED: ${describeScope(scope)}`),
    ...stoppedWatches.map(({ controller, reason }) => `! the watches of ${controller} have stopped: ${reason}`),
    ...membershipFindings(status).map(({ cluster, problem, fix }) => `! ${cluster}: ${problem}; to fix: ${fix}`),
  ];
  const clusterRows = clusters.map(({ name, state, reason, events, controllers, groups }) => {
    const running = controllers.map((each) => each.name + (each.dryRun ? " (dry run)" : "")).join(", ");
    return [
      name,
      reason ? `${state}: ${reason}` : state,
      events,
      ...(hasGroups ? [groups?.join(", ") || undefined] : []),
      running || undefined,
    ];
  });
  const queueRows = queues.map(({ controller, waiting, running, delayed, dead }) => [
    controller,
    waiting,
    running,
    delayed,
    dead,
  ]);
  return [
    headline.join("\n"),
    table(["CLUSTER", "STATE", "EVENTS", ...(hasGroups ? ["GROUPS"] : []), "CONTROLLERS"], clusterRows),
    table(["QUEUE", "WAITING", "RUNNING", "DELAYED", "DEAD"], queueRows),
    ...(status.canaries ?? []).map(renderCanary),
  ].join("\n\n");
}
