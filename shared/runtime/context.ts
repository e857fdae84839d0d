import { sendMessages } from "../aws/queue.ts";
import { getOrCreate } from "../collections.ts";
import { requireEnv } from "../config/deployed.ts";
import { clusterNamed } from "../config/lookup.ts";
import { messageOf } from "../errors.ts";
import type { Deployment } from "../fleet/deployment.ts";
import { KubeClient } from "../kube/client.ts";
import { recordEvent } from "../kube/events.ts";
import type { KubeRequest } from "../kube/transport.ts";
import { logWith } from "../telemetry/log.ts";
import type { Controller } from "./controller.ts";
import { envelope, HINT, toHints } from "./hint.ts";
import type { Context, FleetContext } from "./reconciler.ts";

/** The contexts of one invocation. */
export function fleetContext(deployment: Deployment, controller: Controller, signal: AbortSignal): FleetContext {
  const contexts = new Map<string, Context>();
  const fleet: FleetContext = {
    config: deployment.config,
    table: deployment.table,
    log: logWith({}),
    signal,
    in: (name) => getOrCreate(contexts, name, () => clusterContext(deployment, controller, fleet, name)),
  };
  return fleet;
}

function clusterContext(deployment: Deployment, controller: Controller, fleet: FleetContext, name: string): Context {
  const cluster = clusterNamed(fleet.config, name);
  const connection = deployment.connection(name);
  const dryRun = controller.settings(cluster, fleet.config)?.dryRun ?? false;
  const clusterLog = logWith({ cluster: name });

  async function mayGoOn() {
    fleet.signal.throwIfAborted();
    await deployment.brake.check(controller.name, name);
  }

  async function mayWrite(action: string, fields: object = {}) {
    await mayGoOn();
    if (dryRun) clusterLog.info("dry run: would write", { action, ...fields });
    return !dryRun;
  }

  const kube = new KubeClient(async (request) => {
    const { method, path, body } = request;
    const real = method === "GET" || (await mayWrite(`${method} ${path}`, { body }));
    return connection.send({ ...(real ? request : asDryRun(request)), signal: fleet.signal });
  });

  return {
    ...fleet,
    cluster,
    connection,
    kube,
    dryRun,
    log: clusterLog,
    mayGoOn,
    mayWrite,
    async record(resource, about, event) {
      const fields = { object: about.name, reason: event.reason };
      if (dryRun) return clusterLog.info("dry run: would write", { action: "record an Event", ...fields });
      await recordEvent(kube, resource, about, event).catch((error: unknown) => {
        clusterLog.warn("could not record an Event", { ...fields, error: messageOf(error) });
      });
    },
    enqueue(keys, delaySeconds = 0) {
      const bodies = toHints(controller.name, name, keys).map((hint) => JSON.stringify(envelope(HINT, hint)));
      return sendMessages(
        requireEnv("QUEUE_URL"),
        bodies.map((body) => ({ body, delaySeconds })),
      );
    },
  };
}

/** A delete that has a body takes its options from there and ignores the query. */
function asDryRun(request: KubeRequest): KubeRequest {
  const body = request.method === "DELETE" ? { ...(request.body as object), dryRun: ["All"] } : request.body;
  return { ...request, body, query: { ...request.query, dryRun: "All" } };
}
