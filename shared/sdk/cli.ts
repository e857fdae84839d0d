// What a controller adds to the `outboard` command. It runs on the operator's machine, with the operator's rights.
import type { AwsOptions } from "../aws/client.ts";
import type { IamRule } from "../aws/policy.ts";
import type { State } from "../aws/state.ts";
import type { Table } from "../aws/table.ts";
import type { ClusterConfig, Config } from "../config/schema.ts";
import type { Ec2 } from "../ec2/client.ts";
import type { Reply } from "../fleet/address.ts";
import type { KubeClient } from "../kube/client.ts";
import { setFinalizer } from "../kube/finalizers.ts";
import { wroteFinalizer } from "../kube/ownership.ts";
import type { KubeObject, Resource } from "../kube/resources.ts";
import { plural } from "../text.ts";

export interface CliContext {
  /** The deployed configuration. */
  config: Config;
  table: Table;
  /** For any AWS SDK client. */
  aws: AwsOptions;
  /** The controller's state in a cluster, or without one the fleet's. */
  state(cluster?: string): State;
  /** Where a cluster's instances are, even if it has left the configuration. */
  whereIs(cluster: string): Promise<{ region: string; roleArn: string | undefined }>;
  /** EC2 in that account and region. */
  ec2(cluster: string): Promise<Ec2>;
  /** Has this controller sweep every cluster now. */
  resync(): Promise<void>;
  /** Shows what a command is about to do, and throws unless the operator agrees. */
  confirm(what: string): Promise<void>;
  /** Whether a cluster has a stored credential. */
  isConnected(cluster: string): Promise<boolean>;
  /** Whether a cluster of this name has ever been connected, and not released since. */
  isKnown(cluster: string): Promise<boolean>;
}

/** What a command shows: `data` under `--json`, and `text` otherwise. */
export interface Report {
  data: object;
  text: string;
}

/** Parsed flags, by their names in camel case. */
export type Options = Readonly<Record<string, string | boolean | undefined>>;

export interface Command {
  name: string;
  description: string;
  /** Each with its help, such as `["--cluster <name>", "only this cluster"]`. `--local` and `--json` come free. */
  options?: readonly (readonly [flags: string, description: string])[];
  run(context: CliContext, options: Options): Promise<Report>;
}

export interface Finding {
  /** A short word for the kind of trouble. */
  check: string;
  cluster?: string | undefined;
  problem: string;
  fix: string;
}

/** What `outboard explain` was asked about, as the operator has just read it. */
export interface Subject {
  cluster: ClusterConfig;
  resource: Resource;
  object: KubeObject;
}

/** What keeps a controller from finishing with an object. */
export interface Obstacle {
  cause: string;
  fix: string;
}

export interface Explanation {
  /** What the controller has done with the object or knows of it, each in a short sentence. */
  facts?: string[];
  obstacles?: Obstacle[];
}

/** Something that `disconnect` shows before it asks, and then does. It must be safe to repeat. */
export interface Step {
  what: string;
  run(): Promise<unknown>;
  /** Runs after every controller's other steps. */
  last?: boolean;
  /** It changes only the table, and is left out if the deployment no longer exists. */
  inTable?: boolean;
  /** As things stand, it has nothing to do. */
  isEmpty?: boolean;
}

/** Each hook is called whether or not the controller is switched on, since it may have been once. */
export interface Cli {
  commands?: readonly Command[];
  /** By the name of `status` or of another controller's command: a section to add to its report. */
  sections?: Record<string, (context: CliContext, options: Options) => Promise<Report>>;
  /** For `init`: the settings that the cluster suggests, if any. `kube` fails if the cluster cannot be reached. */
  init?(kube: KubeClient, warn: (text: string) => void): Promise<object | undefined>;
  /** For `doctor`: what is wrong with the deployment as a whole. */
  doctor?(context: CliContext): Promise<Finding[]>;
  /** For `doctor`: what is wrong with a connected cluster. */
  doctorCluster?(context: CliContext, cluster: ClusterConfig, kube: KubeClient): Promise<Finding[]>;
  /**
   * For `explain`, in a cluster where the controller runs: what it adds to what is told of any controller, which is
   * its warnings, retries, pause and rights. Undefined for an object that is none of its business.
   */
  explain?(context: CliContext, subject: Subject): Promise<Explanation | undefined>;
  /** For `policy`: the AWS rights that these commands and hooks need beyond the table. */
  iam?(config: Config): readonly IamRule[];
  /** For `disconnect` and `connect --prune`: what to undo. The controller has stopped by the time that the steps run. */
  disconnect?(context: CliContext, cluster: ClusterConfig, kube: KubeClient): Promise<Step[]>;
  /** For `disconnect --gone`: what to release, besides `state`. */
  release?(context: CliContext, cluster: string): Promise<Step[]>;
  /** For `disconnect --gone` of a renamed cluster: false while releasing the old name would take from the new one. */
  isCarriedOn?(context: CliContext, cluster: string, successor: string): Promise<boolean>;
  /** For `connect`, outside a dry run: why the controller must not begin to act in this cluster. */
  objections?(cluster: ClusterConfig, kube: KubeClient): Promise<string[]>;
  /** For `disconnect --gone` and `connect --replace`: the ids of the cluster's instances that the controller knows. */
  instances?(context: CliContext, cluster: string): Promise<string[]>;
  /** For `disconnect --gone`: evidence for or against its being destroyed. Any that is `answered` stops the command. */
  signsOfLife?(context: CliContext, cluster: string): Promise<Reply[]>;
}

/** Declares a controller's commands and hooks. Make it the default export of the file that `cli` names. */
export function defineCli(cli: Cli): Cli {
  return cli;
}

/** A step that acts on each chosen object of a kind. An `N` in `what` becomes their number and kind. */
export async function stepForEach<T>(
  kube: KubeClient,
  what: string,
  resource: Resource<T>,
  chosen: (object: KubeObject<T>) => unknown,
  act: (object: KubeObject<T>) => Promise<unknown>,
): Promise<Step> {
  const find = async () => (await kube.listIfServed(resource)).filter(chosen);
  const run = async () => {
    for (const object of await find()) await act(object);
  };
  const { length } = await find();
  return { what: what.replace(/\bN\b/, plural(length, resource.kind)), run, isEmpty: length === 0 };
}

/** Only where we wrote it, since another controller may use the same name. */
export function liftFinalizer(kube: KubeClient, resource: Resource, finalizer: string): Promise<Step> {
  const isOurs = (object: KubeObject) =>
    finalizer.startsWith("outboard.dev/")
      ? object.metadata.finalizers?.includes(finalizer)
      : wroteFinalizer(object, finalizer);
  return stepForEach(kube, "remove our finalizer from N", resource, isOurs, (object) =>
    setFinalizer(kube, resource, object, finalizer, false),
  );
}
