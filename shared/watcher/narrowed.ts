// Keeps the streams of a watch that has `only` in step with what is selected.
import { messageOf } from "../errors.ts";
import { digest } from "../ids.ts";
import type { Selector, Watch } from "../sdk/watch.ts";
import { logger } from "../telemetry/log.ts";
import { pause } from "../time.ts";
import type { Filter } from "./filter.ts";
import { cover, type Selection, selectorOf } from "./selection.ts";
import type { Stream } from "./stream.ts";

/** Each widening lists afresh, so those of a busy moment are taken together. */
const WIDEN_EVERY_MS = 1000;

interface Host {
  /** `variant` tells streams apart that ask the server for the same. */
  open(watch: Watch, variant: string): Stream;
  close(stream: Stream): void;
  signal: AbortSignal;
}

export class Narrowed {
  readonly #watch: Watch;
  readonly #selector: Selector;
  readonly #source: Filter;
  readonly #host: Host;
  #covered = new Set<string>();
  #streams: Stream[] = [];
  #state: "idle" | "busy" | "busy and outdated" = "idle";

  constructor(watch: Watch, selector: Selector, source: Filter, host: Host) {
    this.#watch = watch;
    this.#selector = selector;
    this.#source = source;
    this.#host = host;
  }

  /** Call this whenever the source's views may have changed. */
  update(): void {
    if (this.#state !== "idle") this.#state = "busy and outdated";
    else if (!this.#host.signal.aborted) void this.#reopen();
  }

  async #reopen(): Promise<void> {
    const wanted = this.#selected();
    // Watching too much for a while is cheaper than listing again, unless nothing is wanted at all.
    const isCovered =
      wanted.size === 0 ? this.#covered.size === 0 : [...wanted.keys()].every((id) => this.#covered.has(id));
    if (isCovered) return;
    this.#state = "busy";
    const before = this.#streams;
    this.#covered = new Set(wanted.keys());
    this.#streams = cover([...wanted.values()], this.#selector.streams).map(
      ({ namespace, labelSelector, selections }) => {
        const [watch, isSelected] = [this.#watch, selectorOf(selections)];
        const narrow: Watch = {
          ...watch,
          namespace: watch.namespace ?? namespace,
          labelSelector: [watch.labelSelector, labelSelector].filter(Boolean).join() || undefined,
          view: (object, cluster) => (isSelected(object) ? watch.view(object, cluster) : undefined),
        };
        return this.#host.open(narrow, digest(selections));
      },
    );
    // What was watched before stays so while the new streams list.
    await Promise.all(this.#streams.map(({ firstAttempt }) => firstAttempt.promise));
    for (const stream of before) if (!this.#streams.includes(stream)) this.#host.close(stream);
    await pause(WIDEN_EVERY_MS, this.#host.signal);
    const isOutdated = this.#state !== "busy";
    this.#state = "idle";
    if (isOutdated) this.update();
  }

  /** In a fixed order, so that a successor gives the streams the same names and finds their checkpoints. */
  #selected(): Map<string, Selection> {
    const selections = [...this.#source.entries()].flatMap(({ namespace, name, view }) => {
      try {
        const labels = this.#selector.labels(view);
        return labels ? [{ namespace, labels }] : [];
      } catch (error) {
        const { controller, cluster } = this.#source;
        logger.warn("could not read an object; left to the sweep", {
          controller,
          cluster,
          object: name,
          error: messageOf(error),
        });
        return [];
      }
    });
    return new Map(
      selections.map((each) => [JSON.stringify(each), each] as const).sort(([a], [b]) => (a < b ? -1 : 1)),
    );
  }
}
