// The contexts that a controller gets for the work of one cluster, or of the fleet. Every client in them passes the gate.
import { normalize } from "node:path";
import { guardedClient } from "../aws/guarded.ts";
import { State } from "../aws/state.ts";
import { getOrCreate } from "../collections.ts";
import { clusterNamed } from "../config/lookup.ts";
import { messageOf } from "../errors.ts";
import { KubeClient } from "../kube/client.ts";
import { isSecretPath } from "../kube/errors.ts";
import { type KubeEvent, recordEvent } from "../kube/events.ts";
import type { Resource } from "../kube/resources.ts";
import type { KubeRequest } from "../kube/transport.ts";
import type { About, Context, FleetContext } from "../sdk/context.ts";
import { eventSourceOf } from "../sdk/definition.ts";
import { FLEET, type RoutedKey } from "../sdk/key.ts";
import { logWith } from "../telemetry/log.ts";
import { unlessAborted } from "../time.ts";
import type { Engine } from "./engine.ts";
import { type Entitlement, Gate } from "./gate.ts";
import { HINT, keyId, SELF, TICK } from "./hint.ts";
import { Problems } from "./problems.ts";
import { Work } from "./work.ts";

export type Deadline = Pick<Entitlement, "signal" | "stopAt" | "revokeAt">;

export class Contexts {
  /** The context of the cluster that the work belongs to, and its gate. */
  readonly own: FleetContext;
  readonly gate: Gate;
  readonly problems = new Map<string, Problems>();
  readonly #engine: Engine;
  readonly #home: string;
  readonly #deadline: Deadline;
  readonly #contexts = new Map<string, Context>();

  /** `home` is a cluster's name, or `FLEET`. */
  constructor(engine: Engine, home: string, deadline: Deadline) {
    this.#engine = engine;
    this.#home = home;
    this.#deadline = deadline;
    this.gate = this.#gateFor(home);
    this.own = home === FLEET ? this.#common(FLEET, this.gate) : this.in(home);
  }

  in(cluster: string): Context {
    return getOrCreate(this.#contexts, cluster, () => this.#contextOf(cluster));
  }

  /** The clusters whose contexts have been asked for, the work's own first. */
  get reached(): string[] {
    return [...this.#contexts.keys()];
  }

  problemsIn(cluster: string): Problems {
    const { deployment, controller } = this.#engine;
    return getOrCreate(this.problems, cluster, () => new Problems(deployment.table, controller.name, cluster));
  }

  /** The pause and the dry run of the work's own cluster hold wherever it reaches. */
  #gateFor(cluster: string): Gate {
    const { deployment, controller, rollout } = this.#engine;
    const check = (where: string) =>
      deployment.control.checkPause(controller.name, where === FLEET ? undefined : where);
    return new Gate({
      ...this.#deadline,
      dryRun: this.#isDry(cluster),
      checkPause: () => (cluster === this.#home ? check(cluster) : check(this.#home).then(() => check(cluster))),
      checkVersion: () => rollout?.checkWrite(this.#home, cluster),
      log: logOf(cluster),
    });
  }

  #isDry(cluster: string): boolean {
    return this.#engine.isDry(this.#home) || this.#engine.isDry(cluster);
  }

  /** What the fleet's context and a cluster's have alike. */
  #common(cluster: string, gate: Gate): FleetContext {
    const { deployment, controller, config } = this.#engine;
    const { table, control } = deployment;
    const [{ signal }, { mayWrite, throwIfStopped }] = [this.#deadline, gate];
    const gated = (evenInDryRun: boolean) => table.gated(({ pk }) => gate.mayStore(pk, evenInDryRun));
    const loaded = new Map<unknown, unknown>();
    return {
      config,
      latestConfig: () => deployment.fleet(0),
      clusters: this.#engine.reachableFrom(this.#home),
      dryRun: this.#isDry(cluster),
      in: (other) => this.in(other),
      log: logOf(cluster),
      signal,
      table: gated(controller.table?.inDryRun ?? false),
      state: new State(gated(false), controller.name, cluster),
      throwIfStopped,
      mayWrite,
      aws: (client) => guardedClient(client, {}, { signal, mayWrite }),
      tenures: () => control.tenures(controller.name),
      readFile: (path) => {
        const text = this.#engine.files.get(normalize(path));
        if (text === undefined) throw new Error(`${path} is not among the controller's files`);
        return text;
      },
      once: <T>(id: unknown, load: () => T) => getOrCreate(loaded, id, load) as T,
      publish: async (detailType, detail) => {
        if ([HINT, TICK].includes(detailType)) throw new Error(`the detail type ${detailType} is Outboard's own`);
        if (await mayWrite("publish an event", { detailType }))
          await deployment.bus().publish(detailType, [detail], eventSourceOf(controller));
      },
      enqueue: async (keys, delaySeconds = 0) => {
        gate.assertLeased();
        await Promise.all(keys.map((key) => this.#enqueue(key.cluster ?? cluster, key, delaySeconds)));
      },
    };
  }

  #enqueue(cluster: string, key: RoutedKey, delaySeconds: number): Promise<void> {
    this.problemsIn(cluster).defer(this.#engine.objectOf(cluster, key).object);
    const [own, ...others] = Work.current()?.keys ?? [];
    const isOwn = own && others.length === 0 && cluster === this.#home && keyId(own) === keyId(key);
    const causes = isOwn && delaySeconds === 0 ? [SELF] : undefined;
    return this.#engine.requeuer.send({ cluster, key: { ...key, causes }, delaySeconds });
  }

  #contextOf(name: string): Context {
    const { deployment, controller, enabled, config } = this.#engine;
    const cluster = clusterNamed(config, name);
    const given = enabled.get(name)?.settings;
    if (!given) throw new Error(`${controller.name} does not run in cluster ${name}`);
    if (!this.#engine.reachableFrom(this.#home).includes(cluster))
      throw new Error(
        `work in cluster ${this.#home} may not reach ${name} until both are approved; run outboard approve`,
      );
    const connection = deployment.connection(name);
    const common = this.#common(name, name === this.#home ? this.gate : this.#gateFor(name));
    const { signal, mayWrite, dryRun } = common;
    const problems = this.problemsIn(name);

    async function send(request: KubeRequest) {
      const { method, path, body } = request;
      // A Secret's values must not reach the log.
      const permit = () => mayWrite(`${method} ${path}`, isSecretPath(path) ? {} : { body });
      const own = request.signal ? AbortSignal.any([signal, request.signal]) : signal;
      // Checking the cluster can take seconds, so it comes before the gate.
      const isReal = method === "GET" || (await unlessAborted(own, connection.verify()).then(permit));
      const answer = await unlessAborted(
        own,
        connection.send({ ...(isReal ? request : asDryRun(request)), signal: own }),
      );
      if (isReal) Work.current()?.saw(request, answer);
      return answer;
    }

    const context: Context = {
      ...common,
      cluster,
      settings: dryRun === given.dryRun ? given : { ...given, dryRun },
      connection: {
        verify: (maxAgeMs) => unlessAborted(signal, connection.verify(maxAgeMs)),
        verifyNow: () => unlessAborted(signal, connection.verifyNow()),
        hasJoined: () => connection.hasJoined(),
      },
      kube: new KubeClient((request) => {
        const work = request.method === "GET" ? undefined : Work.current();
        return work ? work.track(send(request)) : send(request);
      }),
      clusterAws: (client) => guardedClient(client, cluster, { signal, mayWrite }),
      record: async (resource, about, event) => void (await record(context, resource, about, event)),
      warn: (resource, about, warning) => problems.raise({ ...about, kind: resource.kind }, resource, warning),
      resolve: ({ kind }, about) => problems.resolve({ ...about, kind }),
    };
    return context;
  }
}

const logOf = (cluster: string) => logWith(cluster === FLEET ? {} : { cluster });

/** Says whether the Event was stored. */
export async function record({ kube, log, dryRun }: Context, resource: Resource, about: About, event: KubeEvent) {
  const fields = { object: about.name, reason: event.reason };
  try {
    if (dryRun) log.info("dry run: would write", { action: "record an Event", ...fields });
    else await recordEvent(kube, resource, about, event);
    return !dryRun;
  } catch (error) {
    log.warn("could not record an Event", { ...fields, error: messageOf(error) });
    return false;
  }
}

/** A delete and an eviction take their options from the body, and ignore the query. */
function asDryRun(request: KubeRequest): KubeRequest {
  const all = { dryRun: ["All"] };
  const given = request.body as { deleteOptions?: object } | undefined;
  const eviction = request.path.endsWith("/eviction") && {
    ...given,
    deleteOptions: { ...given?.deleteOptions, ...all },
  };
  const body = request.method === "DELETE" ? { ...given, ...all } : eviction || request.body;
  return { ...request, body, query: { ...request.query, dryRun: "All" } };
}
