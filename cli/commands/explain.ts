import type { Command } from "commander";
import pMap from "p-map";
import type { Condition } from "../../shared/kube/conditions.ts";
import type { KubeObject } from "../../shared/kube/resources.ts";
import { report, table } from "../../shared/terminal.ts";
import { printable, some } from "../../shared/text.ts";
import { type Asked, candidatesFor, lookAt, type Seen } from "../explain/subject.ts";
import { problemsFor, viewsOf } from "../explain/views.ts";
import { CLUSTER_OPTION } from "../queues.ts";
import { JSON_OPTION, operating, type Target, withKubeconfig, withTarget } from "../target.ts";

interface Options {
  cluster?: string;
  namespace?: string;
}

type Answer = Awaited<ReturnType<typeof answer>>;

export function explain(program: Command): void {
  withKubeconfig(operating(program, "explain", "say why an object is as it is, and what Outboard did"))
    .argument("<kind/name>", "such as node/worker-1")
    .option("-n, --namespace <name>", "its namespace, if that is not default")
    .option(...CLUSTER_OPTION)
    .option(...JSON_OPTION)
    .action(
      withTarget<Options>(async (target, options, text = "") => {
        const objects = await answersFor(target, text, options);
        report(options, { objects }, () => objects.map(render).join("\n\n"));
      }),
    );
}

async function answersFor(target: Target, text: string, options: Options): Promise<Answer[]> {
  const look = async (given: Asked) => {
    const seen = await lookAt(target, given);
    const asked = { ...given, namespace: seen.namespace };
    const isKnown =
      seen.object !== undefined || seen.events.length > 0 || (await problemsFor(target, asked)).length > 0;
    return { asked, seen, isKnown };
  };
  const all = await pMap(candidatesFor(target, text, options), look, { concurrency: 8 });
  const [known, unread] = [all.filter(({ isKnown }) => isKnown), all.filter(({ seen }) => seen.unread)];
  const chosen = known.length === 0 && unread.length === 1 ? unread : known;
  if (chosen.length > 0) return pMap(chosen, ({ asked, seen }) => answer(target, asked, seen), { concurrency: 2 });

  const clusters = (looks: typeof all) => some(looks.map(({ asked }) => asked.cluster.name));
  if (unread[0])
    throw new Error(`${clusters(unread)} could not be searched, so name one with --cluster: ${unread[0].seen.unread}`);
  const namespace = all[0]?.asked.namespace;
  throw new Error(
    `there is no ${text} in ${clusters(all)}${namespace ? `, in the namespace ${namespace}; -n names another` : ""}`,
  );
}

async function answer(target: Target, asked: Asked, { object, events, unread }: Seen) {
  const { cluster, resource, namespace, name } = asked;
  const { metadata, status } = (object ?? {}) as Partial<KubeObject<{ status?: { conditions?: unknown } }>>;
  const conditions: Partial<Condition>[] = Array.isArray(status?.conditions) ? status.conditions.filter(Boolean) : [];
  return {
    cluster: cluster.name,
    kind: resource.kind,
    namespace,
    name,
    exists: unread ? undefined : object !== undefined,
    unread,
    deleting: metadata?.deletionTimestamp && {
      since: metadata.deletionTimestamp,
      finalizers: metadata.finalizers ?? [],
    },
    generation: metadata?.generation,
    controllers: await viewsOf(target, asked, object),
    conditions,
    events,
  };
}

function render({ cluster, kind, namespace, name, exists, unread, deleting, generation, ...parts }: Answer): string {
  const object = `${namespace ? `${namespace}/` : ""}${name}`;
  const lines = (...texts: (string | false | undefined)[]) =>
    texts.flatMap((text) => (text ? printable(text) : [])).join("\n");
  const heading = lines(
    `${kind} ${object} in cluster ${cluster}`,
    exists === false && "It no longer exists.",
    unread && `It could not be read from here, so this is only what the deployment knows: ${unread}`,
    deleting &&
      `It has been terminating since ${deleting.since}, held by ${deleting.finalizers.join(", ") || "nothing"}.`,
  );
  const views = parts.controllers.map(({ controller, facts, obstacles }) =>
    lines(
      `${controller}:`,
      ...facts.map((fact) => `  ${fact}`),
      ...obstacles.flatMap(({ cause, fix }) => [`  ! ${cause}`, `    fix: ${fix}`]),
      facts.length + obstacles.length === 0 && "  it reports no problem, and has no retry pending",
    ),
  );
  const conditions = parts.conditions.map(
    ({ type, status, reason, message, lastTransitionTime, observedGeneration }) => {
      const isStale = (observedGeneration ?? generation) !== generation;
      return [
        type,
        isStale ? `${status} (for an earlier spec)` : status,
        reason,
        lastTransitionTime,
        message || undefined,
      ];
    },
  );
  const events = parts.events.map(({ time, type, reason, source, message }) => [time, type, reason, source, message]);
  return [
    heading,
    ...views,
    ...(conditions.length > 0 ? [table(["CONDITION", "STATUS", "REASON", "SINCE", "MESSAGE"], conditions)] : []),
    ...(events.length > 0 ? [table(["EVENT AT", "TYPE", "REASON", "FROM", "MESSAGE"], events)] : []),
    lines(`For what was done and when: outboard logs --cluster ${cluster} --object ${object}`),
  ].join("\n\n");
}
