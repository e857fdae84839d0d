import { getOrCreate } from "../collections.ts";
import { changesBetween, type Sighting, sighting } from "../engine/changes.ts";
import { messageOf } from "../errors.ts";
import type { KubeObject, Ref } from "../kube/resources.ts";
import type { Change, Watch } from "../sdk/watch.ts";
import { logger } from "../telemetry/log.ts";

const NOTHING: ReadonlyMap<string, unknown> = new Map();

type Entry = Ref & Sighting;
const idOf = ({ namespace = "", name }: Ref) => `${namespace}/${name}`;

/** One controller's memory of one kind in one cluster. It reports only changes that alter a view. */
export class Filter {
  readonly controller: string;
  readonly cluster: string;
  readonly watch: Watch;
  /** False until the first complete list. */
  synced = false;
  readonly #report: (filter: Filter, change: Change<unknown>) => void;
  readonly #entries = new Map<string, Entry>();
  readonly #views = new Map<string | undefined, Map<string, unknown>>();

  constructor(
    controller: string,
    cluster: string,
    watch: Watch,
    report: (filter: Filter, change: Change<unknown>) => void,
  ) {
    this.controller = controller;
    this.cluster = cluster;
    this.watch = watch;
    this.#report = report;
  }

  viewsIn(namespace: string | undefined): ReadonlyMap<string, unknown> {
    return this.#views.get(namespace) ?? NOTHING;
  }

  entries(): Iterable<Entry> {
    return this.#entries.values();
  }

  apply(object: KubeObject, deleted: boolean): void {
    const { namespace, name, resourceVersion } = object.metadata;
    this.#set({ namespace, name }, deleted ? undefined : this.#see(object), deleted ? undefined : resourceVersion);
  }

  /** Takes in a list, which counts only once it is committed whole. The first one reports nothing. */
  beginList() {
    const listed = new Map<string, { ref: Ref; seen: Sighting; version: string }>();
    return {
      add: (object: KubeObject) => {
        const { namespace, name, resourceVersion: version } = object.metadata;
        const seen = this.#see(object);
        if (seen) listed.set(idOf(object.metadata), { ref: { namespace, name }, seen, version });
      },
      commit: () => {
        for (const [id, entry] of this.#entries) if (!listed.has(id)) this.#set(entry, undefined, undefined);
        for (const { ref, seen, version } of listed.values()) this.#set(ref, seen, version);
        this.synced = true;
      },
    };
  }

  #see(object: KubeObject): Sighting | undefined {
    try {
      return sighting(object, this.watch.view(object, this.cluster));
    } catch (error) {
      const { controller, cluster } = this;
      const fields = { controller, cluster, object: idOf(object.metadata), error: messageOf(error) };
      logger.warn("could not read an object; left to the sweep", fields);
      return undefined;
    }
  }

  #set({ namespace, name }: Ref, after: Sighting | undefined, version: string | undefined): void {
    const id = idOf({ namespace, name });
    const changes = changesBetween({ cluster: this.cluster, namespace, name, version }, this.#entries.get(id), after);
    if (changes.length === 0) return;
    const views = getOrCreate(this.#views, namespace, () => new Map<string, unknown>());
    if (after) {
      this.#entries.set(id, { namespace, name, ...after });
      views.set(name, after.view);
    } else {
      this.#entries.delete(id);
      views.delete(name);
      if (views.size === 0) this.#views.delete(namespace);
    }
    if (this.synced) for (const change of changes) this.#report(this, change);
  }
}
