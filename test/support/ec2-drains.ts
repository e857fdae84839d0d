// What the tests of draining share.
import { drainKey, entryKey, signalsKey } from "../../functions/drain/store.ts";
import type { Cluster } from "../../infra/testing/cluster.ts";
import type { Deployed } from "../../infra/testing/deployed.ts";
import { until } from "../../infra/testing/wait.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { clock, timestamp } from "../../shared/time.ts";
import { nodesOf } from "./ec2-nodes.ts";
import { EXCLUDED, podsIn } from "./ec2-pods.ts";

const MARKS = "outboard.dev/drain";

export const DRAINED = { cordoned: true, excluded: true, annotated: true };
export const UNTOUCHED = { cordoned: false, excluded: false, annotated: false };

export const secondsAgo = (seconds: number) => ({ time: new Date(clock.now() - seconds * 1000).toISOString() });

export function drainsIn(cluster: Cluster, deployed: Deployed) {
  const nodes = nodesOf(cluster);
  const isKnown = (id: string) => deployed.table.get(entryKey(cluster.name, id));
  const events = async (name: string) =>
    (await cluster.events(name)).map(({ type, reason, message }) => `${type} ${reason}: ${message}`);
  const register = (name: string, id: string, options = {}) =>
    nodes.create(name, { providerID: `aws:///us-east-1a/${id}`, ...options });
  return {
    cluster,
    nodes,
    events,
    register,
    /** A Node that the controller knows of, and a namespace of its name. */
    async join(name: string, id: string, options = {}) {
      const [pods] = await Promise.all([podsIn(cluster, name), register(name, id, options)]);
      await until(`${name} is known`, () => isKnown(id));
      return pods;
    },
    async marks(name: string) {
      const { metadata, spec } = await nodes.get(name);
      return {
        cordoned: spec.unschedulable === true,
        excluded: metadata.labels?.[EXCLUDED] !== undefined,
        annotated: metadata.annotations?.[MARKS] !== undefined,
      };
    },
    /** Waits for an Event on the Node, and gives it. */
    told: (name: string, reason: string) =>
      until(
        `${name} has the Event ${reason}`,
        async () => (await events(name)).find((each) => each.includes(` ${reason}:`)),
        {
          everyMs: 200,
          timeoutMs: 90_000,
        },
      ),
    /** The evictions that were asked for in a namespace. */
    evictions: (namespace: string) =>
      cluster.proxy.calls
        .filter(({ path }) => path.startsWith(`/api/v1/namespaces/${namespace}/`) && path.endsWith("/eviction"))
        .map(({ body, status }) => ({
          pod: JSON.parse(body).metadata.name,
          status,
          ...JSON.parse(body).deleteOptions,
        })),
    /** Makes an instance's running drains, and their wait for volumes, that much older. */
    async ageDrain(id: string, seconds: number) {
      await deployed.table.update(drainKey(cluster.name, id), ({ value }) => {
        for (const progress of Object.values(value.progress))
          for (const field of ["began", "volumesUntil"]) progress[field] &&= progress[field] - seconds * 1000;
        return { value: JSON.parse(JSON.stringify(value)) };
      });
    },
    /** Makes what was heard of an instance that much older, in place of waiting. */
    async age(id: string, seconds: number) {
      const older = (time: number) => time - seconds * 1000;
      await deployed.table.update(signalsKey(id), (item) => ({
        ...item,
        signals: item.signals.map((signal) => ({ ...signal, time: older(signal.time) })),
      }));
      const { metadata } = (await cluster.kube.list(NODES)).find(({ spec }) => spec.providerID?.endsWith(id));
      const marks = JSON.parse(metadata.annotations[MARKS]);
      const warned = marks.warned && timestamp(older(Date.parse(marks.warned)));
      await nodes.patch(metadata.name, {
        metadata: { annotations: { [MARKS]: JSON.stringify({ ...marks, warned }) } },
      });
    },
  };
}
