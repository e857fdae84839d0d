// Remembers what happened in a simulated run, so that a failure can tell the story of the object that it names.
import type { Simulation } from "../../infra/testing/simulation/index.ts";
import { describeTime } from "../../infra/testing/simulation/telemetry.ts";
import { differences } from "../../shared/kube/diff.ts";

const REMEMBERED = 300_000;
const SHOWN = { objects: 2, lines: 60, width: 260 };
const BOOKKEEPING = /^metadata\.(resourceVersion|managedFields)/;
const UPHEAVALS = /wiped|watcher killed|restarted|deployed|paused|resumed/;

interface Entry {
  at: number;
  /** What the entry is searched in. Most entries are never shown, so they are put into words only then. */
  subject: unknown;
  describe(): string;
}

export class History {
  readonly #sim: Simulation;
  #entries: Entry[] = [];
  readonly #taken = new WeakSet();
  /** By its name, and by its UID: an object's name. */
  readonly #names = new Map<string, string>();

  constructor(sim: Simulation) {
    this.#sim = sim;
    for (const cluster of Object.values(sim.clusters)) {
      cluster.server.observe((type, plural, object, before, user = "the driver") => {
        const { name, uid } = object.metadata;
        if (plural === "events") return;
        if (type === "ADDED" && plural !== "namespaces") this.#names.set(name, name).set(uid, name);
        const what = () =>
          type === "MODIFIED" ? changesOf(before, object) : `${uid} ${JSON.stringify(object.spec ?? "")}`;
        this.#add(name, () => `${cluster.name}: ${user} ${type} ${plural}/${name} ${what()}`);
      });
    }
    sim.aws.table.observers.add(({ pk, sk }, item) =>
      this.#add(item ?? sk, () => `table: ${pk} ${sk} ${item ? JSON.stringify(withoutKey(item)) : "removed"}`),
    );
  }

  fault(name: string, call): void {
    const { caller = "the bus", operation, method, path, input, detail } = call ?? {};
    const where = call ? `, for ${caller}: ${operation ?? (method ? `${method} ${path}` : call["detail-type"])}` : "";
    if (call || UPHEAVALS.test(name)) this.#add(input ?? path ?? detail, () => `FAULT ${name}${where}`);
  }

  /** Call it before the simulation's logs and hints are cleared. */
  takeLogs(): void {
    for (const line of this.#sim.logs.filter((each) => !this.#taken.has(each))) {
      const { at, function: name, level, message, controller, ...fields } = line;
      this.#add(line, () => `${name} ${level} ${message} ${JSON.stringify(fields)}`, at);
      if (level !== "INFO") this.#taken.add(line);
    }
    for (const { at, type, detail } of this.#sim.published)
      if (type === "Hint") this.#add(detail.keys, () => `hint for ${detail.controller} in ${detail.cluster}`, at);
  }

  /** The last things that happened to the first objects which the text names. */
  concerning(text: string): string {
    this.takeLogs();
    const words = text.match(/[\w-]{3,}/g) ?? [];
    const names = [...new Set(words.flatMap((word) => this.#names.get(word) ?? []))].slice(0, SHOWN.objects);
    const entries = this.#entries.toSorted((a, b) => a.at - b.at);
    const show = (chosen: Entry[]) =>
      chosen.slice(-SHOWN.lines).map(({ at, describe }) => `${describeTime(at)} ${describe()}`.slice(0, SHOWN.width));
    if (names.length === 0) return ["", "The last things that happened:", ...show(entries)].join("\n");
    const stories = names.flatMap((name) => {
      const aliases = [...this.#names].flatMap(([alias, each]) => (each === name ? RegExp.escape(alias) : []));
      const mention = new RegExp(`(?<![\\w-])(${aliases.join("|")})(?![\\w-])`);
      const own = entries.filter(({ subject }) => subject === undefined || mention.test(JSON.stringify(subject)));
      return ["", `The history of ${name}:`, ...show(own)];
    });
    return stories.join("\n");
  }

  #add(subject: unknown, describe: () => string, at = this.#sim.now): void {
    if (this.#entries.push({ at, subject, describe }) > REMEMBERED) this.#entries = this.#entries.slice(REMEMBERED / 2);
  }
}

const withoutKey = ({ pk: _pk, sk: _sk, format: _format, version: _version, ...fields }) => fields;

function changesOf(before, after): string {
  const paths = differences(before, after, 3).filter((path) => !BOOKKEEPING.test(path.join(".")));
  const valueAt = (path) => path.reduce((value, key) => value?.[key], after);
  return paths.map((path) => `${path.join(".")}=${JSON.stringify(valueAt(path))}`).join(" ");
}
