import { Bus } from "../aws/bus.ts";
import { Table } from "../aws/table.ts";
import { getOrCreate } from "../collections.ts";
import { deployedConfig, requireEnv } from "../config/deployed.ts";
import { clusterNamed } from "../config/lookup.ts";
import { resourceNames } from "../names.ts";
import { Connection } from "./connection.ts";
import { Control } from "./control.ts";
import { Credentials } from "./credentials.ts";

/** What a function keeps between invocations. */
export class Deployment {
  readonly config = deployedConfig();
  readonly names = resourceNames(this.config.name);
  readonly table = new Table(this.names.table);
  readonly control = new Control(this.table);
  readonly #owner = requireEnv("OUTBOARD_OWNER");
  readonly #identity = process.env.OUTBOARD_IDENTITY ?? "";
  readonly #credentials = new Credentials(this.config.name);
  #bus: Bus | undefined;
  readonly #connections = new Map<string, Connection>();

  bus(): Bus {
    this.#bus ??= new Bus(this.names.bus);
    return this.#bus;
  }

  connection(cluster: string): Connection {
    return getOrCreate(this.#connections, cluster, () => this.connect(cluster));
  }

  /** A connection that nobody else shares. */
  connect(cluster: string): Connection {
    return new Connection(
      clusterNamed(this.config, cluster),
      this.#owner,
      this.#identity,
      this.#credentials,
      this.control,
    );
  }
}
