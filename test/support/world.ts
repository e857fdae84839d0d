import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DeleteTableCommand, DynamoDBClient, ListTablesCommand } from "@aws-sdk/client-dynamodb";
import { stringify } from "yaml";
import { CONTROLLERS } from "../../infra/controllers.ts";
import { LOCAL_CREDENTIALS } from "../../infra/local/call.ts";
import { type DynamoDb, startDynamoDb } from "../../infra/local/dynamodb.ts";
import { buildBundles } from "../../infra/stack/bundle.ts";
import { entryOf } from "../../infra/stack/controller.ts";
import { WATCHER_ENTRY } from "../../infra/stack/watcher.ts";
import { WEBHOOK_ENTRY } from "../../infra/stack/webhook.ts";
import { Cluster, startEtcd } from "./cluster.ts";
import { Deployed, type Faults } from "./deployed.ts";

export interface DeployOptions extends Faults {
  /** The loopback URL of an EC2 and STS emulator. */
  ec2?: string;
  /** Functions skip each cluster's recording proxy, as in a benchmark. */
  direct?: boolean;
  beforeStart?: (stack: Deployed["stack"]) => void;
  replace?: boolean;
  takeOver?: boolean;
}

/** A JVM is slow to start and to warm, so the worlds of one process share it. It ends with the process. */
let dynamoDb: Promise<DynamoDb> | undefined;

/** Real API servers and DynamoDB Local, on which stacks are deployed one after another. */
export class World {
  dir: string;
  clusters: Record<string, Cluster> = {};
  dynamoDb: DynamoDb;
  dynamoDbClient: DynamoDBClient;
  deployments: Deployed[] = [];
  #etcd;

  async start(names: string[]) {
    this.dir = mkdtempSync(join(tmpdir(), "outboard-world-"));
    const startClusters = async () => {
      this.#etcd = await startEtcd(this.dir);
      for (const name of names) this.clusters[name] = new Cluster(name, this.dir, this.#etcd.url);
      await Promise.all(Object.values(this.clusters).map((cluster) => cluster.start()));
    };
    dynamoDb ??= startDynamoDb();
    [this.dynamoDb] = await Promise.all([dynamoDb, startClusters()]);
    const connection = { endpoint: this.dynamoDb.url, region: "us-east-1", credentials: LOCAL_CREDENTIALS };
    this.dynamoDbClient = new DynamoDBClient(connection);
    const { TableNames } = await this.dynamoDbClient.send(new ListTablesCommand());
    for (const TableName of TableNames) await this.dynamoDbClient.send(new DeleteTableCommand({ TableName }));
    return this;
  }

  /** Writes a configuration file. An entry gets the API server of its name, or the one that its `on` names. */
  configure(config, { direct = false } = {}) {
    const clusters = config.clusters.map(({ on, ...entry }) => {
      const cluster = this.clusters[on ?? entry.name];
      return { kubeconfig: cluster?.kubeconfig, server: direct ? undefined : cluster?.proxy.url, ...entry };
    });
    const file = join(this.dir, "outboard.yaml");
    writeFileSync(file, stringify({ sweepInterval: "1h", ...config, clusters }));
    return file;
  }

  /** Stops the stack that is running and starts another, as a new deployment would. The table stays. */
  async deploy(config, { direct, intercept, deliver, ...options }: DeployOptions = {}) {
    await this.deployments.at(-1)?.stop();
    // Once for all is far cheaper than a few for each configuration.
    buildBundles([...CONTROLLERS.map(entryOf), WATCHER_ENTRY, WEBHOOK_ENTRY]);
    const deployed = new Deployed(this.configure(config, { direct }), { intercept, deliver });
    this.deployments.push(deployed);
    await deployed.start(this.dynamoDb.url, options);
    return deployed;
  }

  /** Stops the stack, drops its table and resets the clusters. Returns whatever went wrong behind the scenes. */
  async reset() {
    const deployments = this.deployments.splice(0);
    for (const deployed of deployments) await deployed.stop();
    const clusters = Object.values(this.clusters);
    const forbidden = clusters.flatMap(({ proxy }) => proxy.calls.filter(({ status }) => status === 403));
    for (const TableName of new Set(deployments.map(({ config }) => config.name))) {
      await this.dynamoDbClient.send(new DeleteTableCommand({ TableName })).catch(() => {});
    }
    await Promise.all(clusters.map((cluster) => cluster.reset()));
    return {
      problems: deployments.flatMap(({ problems }) => problems),
      forbidden: forbidden.map(({ method, path }) => `${method} ${path}`),
    };
  }

  async stop() {
    for (const deployed of this.deployments) await deployed.stop();
    await Promise.all(Object.values(this.clusters).map((cluster) => cluster.close()));
    await this.#etcd?.stop();
    rmSync(this.dir, { recursive: true, force: true });
  }
}
