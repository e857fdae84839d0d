// Passes a reviewed change through the same filters as the watcher's.
import { clusterNamed } from "../../shared/config/lookup.ts";
import { messageOf } from "../../shared/errors.ts";
import type { Deployment } from "../../shared/fleet/deployment.ts";
import { KubeClient, type ListOptions } from "../../shared/kube/client.ts";
import { groupOf, type KubeObject } from "../../shared/kube/resources.ts";
import { changesBetween, sighting } from "../../shared/runtime/changes.ts";
import { type Change, type Controller, type Seen, subscriptions, type Watch } from "../../shared/runtime/controller.ts";
import { type Hint, type RoutedKey, toHints } from "../../shared/runtime/hint.ts";
import { logger } from "../../shared/telemetry/log.ts";
import type { Review } from "./review.ts";

const LIST_TIMEOUT_MS = 1500;

export class Hinter {
  readonly #deployment: Deployment;
  readonly #controllers: Controller[];

  constructor(deployment: Deployment, controllers: Controller[]) {
    this.#deployment = deployment;
    this.#controllers = controllers;
  }

  async hintsFor(cluster: string, review: Review): Promise<Hint[]> {
    const subject = review.after ?? review.before;
    if (!subject) return [];
    const { name, namespace } = subject.metadata;
    const wanting = this.#subscriptions(cluster).filter(({ watch: { resource, namespace: only } }) => {
      return (
        groupOf(resource) === review.group && resource.plural === review.plural && (only ?? namespace) === namespace
      );
    });
    const ofOne = async ({ controller, watch }: (typeof wanting)[number]) => {
      const scaled = () =>
        this.#list(cluster, watch, { namespace, fieldSelector: `metadata.name=${asSelectorValue(name)}` });
      const objects = review.isScale ? [undefined, ...(await scaled())] : [review.before, review.after];
      const [before, after] = objects.map((object) => object && sighting(object, watch.view(object, cluster)));
      // The object has not been stored, so it has no version to vouch for.
      const changes = changesBetween({ cluster, namespace, name, version: undefined }, before, after);
      const keys = await Promise.all(changes.map((change) => this.#keys(watch, change)));
      return toHints(controller, cluster, keys.flat()).map((hint) => ({ ...hint, early: true }));
    };
    const results = await Promise.allSettled(wanting.map(ofOne));
    return results.flatMap((result) => {
      if (result.status === "fulfilled") return result.value;
      logger.warn("could not route a change; left to the sweep", {
        cluster,
        object: name,
        error: messageOf(result.reason),
      });
      return [];
    });
  }

  /** With no memory of other kinds, a filter is run until it asks for nothing that has not been listed for it. */
  async #keys(watch: Watch, change: Change<unknown>): Promise<RoutedKey[]> {
    const listed = new Map<string, Map<string, unknown>>();
    for (;;) {
      const missing: Promise<void>[] = [];
      const seen = (other: Watch, namespace: string | undefined, cluster = change.cluster) => {
        const id = JSON.stringify([cluster, other.resource.plural, namespace]);
        const views = listed.get(id) ?? new Map<string, unknown>();
        if (!listed.has(id)) missing.push(this.#fill(views, cluster, other, namespace));
        listed.set(id, views);
        return views;
      };
      const keys = watch.keys(change, seen as Seen);
      if (missing.length === 0) return keys;
      await Promise.all(missing);
    }
  }

  async #fill(views: Map<string, unknown>, cluster: string, watch: Watch, namespace: string | undefined) {
    if (!this.#subscriptions(cluster).some((each) => each.watch.resource === watch.resource)) return;
    const { labelSelector, fieldSelector } = watch;
    for (const object of await this.#list(cluster, watch, { namespace, labelSelector, fieldSelector })) {
      const view = watch.view(object, cluster);
      if (view !== undefined) views.set(object.metadata.name, view);
    }
  }

  #list(cluster: string, { resource }: Watch, options: ListOptions): Promise<KubeObject[]> {
    const { send } = this.#deployment.connection(cluster);
    return new KubeClient((request) => send({ ...request, timeoutMs: LIST_TIMEOUT_MS })).list(resource, options);
  }

  #subscriptions(cluster: string) {
    const { config } = this.#deployment;
    return subscriptions(this.#controllers, clusterNamed(config, cluster), config);
  }
}

const asSelectorValue = (value: string) => value.replace(/[\\,=]/g, "\\$&");
