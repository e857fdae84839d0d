import type { Command } from "commander";
import pMap from "p-map";
import { withDeadlines } from "../../shared/aws/client.ts";
import { canaryNameOf, canaryOf } from "../../shared/config/canary.ts";
import { duration } from "../../shared/config/fields.ts";
import { messageOf, UsageError } from "../../shared/errors.ts";
import { sourcesOf } from "../../shared/fleet/description.ts";
import { say, warn } from "../../shared/terminal.ts";
import { pause } from "../../shared/time.ts";
import { isSignedOut } from "../aws-errors.ts";
import { logGroupOf } from "../functions.ts";
import { type Filter, isWanted, type Line, lineOf, patternOf, renderLine } from "../log-lines.ts";
import { CLUSTER_OPTION, controllersIn, scopeFrom } from "../queues.ts";
import { operating, type Target, withTarget } from "../target.ts";

const POLL_MS = 2000;
/** A line may be stored this long after a later one, so each poll looks back over what it has seen. */
const LATE_MS = 60_000;

interface Options extends Filter {
  since: string;
  follow?: boolean;
  json?: boolean;
}

export function logs(program: Command): void {
  operating(program, "logs", "print the functions' logs, merged by time")
    .option(...CLUSTER_OPTION)
    .option("--controller <name>", "only this controller, or watcher or webhook")
    .option("--object <name>", "only this object, as name or namespace/name")
    .option("--since <time>", "a duration such as 90s, 2h or 7d, or a time such as 2027-01-31T09:00Z", "15m")
    .option("-f, --follow", "keep printing, until interrupted")
    .option("--json", "print one JSON object for each line")
    .action(withTarget<Options>(run));
}

async function run(target: Target, options: Options): Promise<void> {
  const since = parseSince(options.since);
  const groups = await pMap(functionsFor(target, options), async (each) => ({
    ...each,
    group: await logGroupOf(target, each.name),
  }));
  const { CloudWatchLogsClient, paginateFilterLogEvents } = await import("@aws-sdk/client-cloudwatch-logs");
  const client = new CloudWatchLogsClient({ ...withDeadlines(target.aws, 60_000), maxAttempts: 6 });
  /** By id, with their times. */
  const seen = new Map<string, number>();

  async function print(startTime: number): Promise<number> {
    const read = async ({ name, group, filter }: (typeof groups)[number]) => {
      const lines: Line[] = [];
      const request = { logGroupName: group, startTime, filterPattern: patternOf(filter) };
      for await (const { events = [] } of paginateFilterLogEvents({ client, stopOnSameToken: true }, request))
        lines.push(...events.flatMap((event) => lineOf(name, event) ?? []).filter((line) => isWanted(line, filter)));
      return lines;
    };
    const lines = (await pMap(groups, read, { concurrency: 3 })).flat().filter(({ id }) => !seen.has(id));
    for (const line of lines.sort((a, b) => a.time - b.time)) {
      seen.set(line.id, line.time);
      say(renderLine(line, options.json));
    }
    for (const [id, time] of seen) if (time < startTime) seen.delete(id);
    return lines.length;
  }

  let readUpTo = Date.now();
  if ((await print(since)) === 0 && !options.follow)
    warn(`no such line since ${new Date(since).toISOString()}; try --since`);
  while (options.follow) {
    await pause(POLL_MS);
    const began = Date.now();
    try {
      await print(Math.max(since, readUpTo - LATE_MS));
      readUpTo = began;
    } catch (error) {
      if (isSignedOut(error)) throw error;
      warn(messageOf(error));
    }
  }
}

/** The watcher and the webhook work for every controller, and say which one a line is about. */
function functionsFor(target: Target, { cluster, controller, object }: Filter): { name: string; filter: Filter }[] {
  if (object !== undefined && !/^[\w.:@-]+(\/[\w.:@-]+)?$/.test(object))
    throw new UsageError(`--object must be a name or namespace/name, not ${JSON.stringify(object)}`);
  const sources = sourcesOf(target.description);
  const isSource = sources.includes(controller ?? "");
  const scope = scopeFrom(target, { cluster, controller: isSource ? undefined : controller });
  const filter = { cluster: scope.cluster, object };
  if (controller && isSource) return [{ name: controller, filter }];
  const controllers = scope.controller ? [scope.controller] : controllersIn(target, scope.cluster);
  const canaries = controllers.filter((name) => canaryOf(target.config, name)).map(canaryNameOf);
  return [
    ...[...controllers, ...canaries].map((name) => ({ name, filter })),
    ...sources.map((name) => ({ name, filter: { ...filter, controller: scope.controller } })),
  ];
}

function parseSince(text: string): number {
  const { data: seconds } = duration(1, 3650 * 86_400).safeParse(text);
  const time = seconds ? Date.now() - seconds * 1000 : /^\d{4}-\d\d-\d\d/.test(text) ? Date.parse(text) : Number.NaN;
  if (time >= 0) return time;
  throw new UsageError(
    `--since must be a duration such as 2h, or a time such as 2027-01-31T09:00Z, not ${JSON.stringify(text)}`,
  );
}
