import { isDeepStrictEqual } from "node:util";
import { Bus } from "../aws/bus.ts";
import { Table } from "../aws/table.ts";
import { getOrCreate } from "../collections.ts";
import { deployedConfig, requireEnv } from "../config/deployed.ts";
import { clusterNamed } from "../config/lookup.ts";
import type { Config } from "../config/schema.ts";
import { resourceNames } from "../names.ts";
import { Cached } from "../time.ts";
import { Connection } from "./connection.ts";
import { Control, KNOWN_FOR_MS } from "./control.ts";
import { Credentials } from "./credentials.ts";
import { MemberStore, TABLE_ID_FOR_MS } from "./member-store.ts";
import { type Member, resolveFleet } from "./members.ts";
import { type Entries, membersIn } from "./roster.ts";

/** Reading every member's copy is slow, and members do not change until the table has them again. */
const COPIES_FOR_MS = 60_000;

/** What a function keeps between invocations. */
export class Deployment {
  readonly #file = deployedConfig();
  /** The file's clusters and the table's members, as of the last `refresh`. A change makes it another object. */
  config = this.#file;
  readonly names = resourceNames(this.config.name);
  readonly table = new Table(this.names.table);
  readonly control = new Control(this.table);
  readonly owner = requireEnv("OUTBOARD_OWNER");
  readonly credentials = new Credentials(this.config.name, undefined, process.env.OUTBOARD_KEY_ARN);
  readonly identity = process.env.OUTBOARD_IDENTITY ?? "";
  readonly #copies = new Cached(() => new MemberStore(this.config.name, this.table).copies());
  #resolved = { source: undefined as unknown, members: new Map<string, Member>(), config: this.#file };
  #bus: Bus | undefined;
  readonly #connections = new Map<string, Connection>();

  /** The fleet, by a read that began at most that long ago. */
  async fleet(maxAgeMs: number): Promise<Config> {
    if (!this.#file.groups?.length) return this.#file;
    const [{ entries, completeIn }, tableId] = await Promise.all([
      this.control.roster(maxAgeMs),
      this.table.id(TABLE_ID_FOR_MS),
    ]);
    if (completeIn === tableId) return this.#resolve(entries, () => membersIn(entries));
    const copies = await this.#copies.get(maxAgeMs === 0 ? 0 : COPIES_FOR_MS);
    return this.#resolve(copies, () => copies);
  }

  /** Call this between pieces of work, so that each sees one fleet. */
  async refresh(maxAgeMs = KNOWN_FOR_MS): Promise<Config> {
    const [before, config] = [this.config, await this.fleet(maxAgeMs)];
    if (config === before) return config;
    const ways = ({ clusters }: Config) =>
      new Map(clusters.map((each) => [each.name, [each.server, each.tlsServerName].join()]));
    const [old, current] = [ways(before), ways(config)];
    for (const [name, connection] of this.#connections) {
      if (old.get(name) === current.get(name)) continue;
      connection.close();
      this.#connections.delete(name);
    }
    this.config = config;
    return config;
  }

  bus(): Bus {
    this.#bus ??= new Bus(this.names.bus);
    return this.#bus;
  }

  connection(cluster: string): Connection {
    return getOrCreate(this.#connections, cluster, () => this.connect(cluster));
  }

  /** A connection that nobody else shares. */
  connect(cluster: string, config = this.config): Connection {
    return new Connection(clusterNamed(config, cluster), this.owner, this.identity, this.credentials, this.control);
  }

  #resolve(source: Entries | Map<string, Member>, read: () => Map<string, Member>): Config {
    if (source === this.#resolved.source) return this.#resolved.config;
    const members = read();
    const isSame = isDeepStrictEqual(members, this.#resolved.members);
    const config = isSame ? this.#resolved.config : resolveFleet(this.#file, members, process.env.AWS_REGION);
    this.#resolved = { source, members, config };
    return config;
  }
}
