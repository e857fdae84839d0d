import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DeleteTableCommand, DynamoDBClient, ListTablesCommand } from "@aws-sdk/client-dynamodb";
import { stringify } from "yaml";
import { LOCAL_CREDENTIALS } from "../local/call.ts";
import { type DynamoDb, startDynamoDb } from "../local/dynamodb.ts";
import { Cluster, startEtcd } from "./cluster.ts";
import { Deployed, type Faults, type StartOptions } from "./deployed.ts";
import { sourceOf, type TestController } from "./sources.ts";

/** What `outboard.yaml` would hold. */
export interface TestConfig {
  /** Paths are relative to the working directory. */
  controllers?: TestController[];
  /** An entry gets the API server of its name, or the one that its `on` names. */
  clusters: { name: string; on?: string; [key: string]: unknown }[];
  [key: string]: unknown;
}

export interface DeployOptions extends Faults, StartOptions {
  /** Functions skip each cluster's recording proxy, as in a benchmark. */
  direct?: boolean;
}

/** A JVM is slow to start and to warm, so the worlds of one process share it. It ends with the process. */
let dynamoDb: Promise<DynamoDb> | undefined;

/**
 * Starts an API server for each name.
 *
 * @example
 * const world = await startWorld(["east"]);
 * afterAll(() => world.stop());
 * const outboard = await world.deploy({ controllers: ["./greetings.ts"], clusters: [{ name: "east", greetings: {} }] });
 */
export function startWorld<const Name extends string>(names: readonly Name[]): Promise<World<Name>> {
  return new World<Name>().start(names);
}

/** Real API servers and DynamoDB Local, on which stacks are deployed one after another. */
export class World<Name extends string = string> {
  readonly clusters = {} as Record<Name, Cluster>;
  readonly deployments: Deployed[] = [];
  // These are set by `start`.
  dir!: string;
  dynamoDb!: DynamoDb;
  dynamoDbClient!: DynamoDBClient;
  #etcd: Awaited<ReturnType<typeof startEtcd>> | undefined;

  /** `flags` are for the API servers, such as another `service-cluster-ip-range`. */
  async start(names: readonly Name[], flags: Partial<Record<Name, object>> = {}): Promise<this> {
    if (Number.parseInt(process.versions.node, 10) < 24)
      throw new Error("the test kit needs Node 24; run the tests with npx outboard test");
    this.dir = mkdtempSync(join(tmpdir(), "outboard-world-"));
    const startClusters = async () => {
      this.#etcd = await startEtcd(this.dir);
      for (const name of names) this.clusters[name] = new Cluster(name, this.dir, this.#etcd.url, flags[name]);
      await Promise.all(this.#all.map((cluster) => cluster.start()));
    };
    dynamoDb ??= startDynamoDb();
    [this.dynamoDb] = await Promise.all([dynamoDb, startClusters()]);
    this.dynamoDbClient = new DynamoDBClient({
      endpoint: this.dynamoDb.url,
      region: "us-east-1",
      credentials: LOCAL_CREDENTIALS,
    });
    const { TableNames = [] } = await this.dynamoDbClient.send(new ListTablesCommand());
    for (const TableName of TableNames) await this.dynamoDbClient.send(new DeleteTableCommand({ TableName }));
    return this;
  }

  /** Writes a configuration file, and returns its path. */
  configure(config: TestConfig, { direct = false } = {}): string {
    const clusters = config.clusters.map(({ on, ...entry }) => {
      const cluster = this.#all.find(({ name }) => name === (on ?? entry.name));
      // Without a kubeconfig, an entry would mean the cluster that kubectl uses on this machine.
      const kubeconfig = cluster?.kubeconfig ?? join(this.dir, `no-api-server-is-named-${on ?? entry.name}`);
      return { kubeconfig, server: direct ? undefined : cluster?.proxy.url, ...entry };
    });
    const controllers = config.controllers?.map(sourceOf);
    const file = join(this.dir, "outboard.yaml");
    writeFileSync(file, stringify({ sweepInterval: "1h", ...config, controllers, clusters }));
    return file;
  }

  /** Stops the stack that is running and starts another, as a new deployment would. The table stays. */
  async deploy(config: TestConfig, { direct, intercept, deliver, ...options }: DeployOptions = {}): Promise<Deployed> {
    await this.deployments.at(-1)?.stop();
    const deployed = new Deployed(this.configure(config, { direct }), { intercept, deliver });
    this.deployments.push(deployed);
    await deployed.start(this.dynamoDb.url, options);
    return deployed;
  }

  /** Stops the stack, drops its table and resets the clusters. Returns whatever went wrong behind the scenes. */
  async reset() {
    const deployments = this.deployments.splice(0);
    for (const deployed of deployments) await deployed.stop();
    const forbidden = this.#all.flatMap(({ proxy }) => proxy.calls.filter(({ status }) => status === 403));
    for (const TableName of new Set(deployments.map(({ config }) => config.name))) {
      await this.dynamoDbClient.send(new DeleteTableCommand({ TableName })).catch(() => {});
    }
    await Promise.all(this.#all.map((cluster) => cluster.reset()));
    return {
      problems: deployments.flatMap(({ problems }) => problems),
      forbidden: forbidden.map(({ method, path }) => `${method} ${path}`),
    };
  }

  async stop(): Promise<void> {
    for (const deployed of this.deployments) await deployed.stop();
    await Promise.all(this.#all.map((cluster) => cluster.close()));
    await this.#etcd?.stop();
    rmSync(this.dir, { recursive: true, force: true });
  }

  get #all(): Cluster[] {
    return Object.values(this.clusters);
  }
}
