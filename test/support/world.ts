import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DeleteTableCommand, DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { stringify } from "yaml";
import { LOCAL_CREDENTIALS } from "../../infra/local/call.ts";
import { type DynamoDb, startDynamoDb } from "../../infra/local/dynamodb.ts";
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

/** Real API servers and DynamoDB Local, on which stacks are deployed one after another. */
export class World {
  dir: string;
  clusters: Record<string, Cluster> = {};
  dynamoDb: DynamoDb;
  deployments: Deployed[] = [];
  #etcd;

  async start(names: string[]) {
    this.dir = mkdtempSync(join(tmpdir(), "outboard-world-"));
    const startClusters = async () => {
      this.#etcd = await startEtcd(this.dir);
      for (const name of names) this.clusters[name] = new Cluster(name, this.dir, this.#etcd.url);
      await Promise.all(Object.values(this.clusters).map((cluster) => cluster.start()));
    };
    [this.dynamoDb] = await Promise.all([startDynamoDb(), startClusters()]);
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
    const deployed = new Deployed(this.configure(config, { direct }), { intercept, deliver });
    this.deployments.push(deployed);
    await deployed.start(this.dynamoDb.url, options);
    return deployed;
  }

  get dynamoDbClient() {
    return new DynamoDBClient({ endpoint: this.dynamoDb.url, region: "us-east-1", credentials: LOCAL_CREDENTIALS });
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
    await Promise.all([...Object.values(this.clusters).map((cluster) => cluster.close()), this.dynamoDb?.stop()]);
    await this.#etcd?.stop();
    rmSync(this.dir, { recursive: true, force: true });
  }
}
