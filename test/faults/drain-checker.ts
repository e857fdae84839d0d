// Watches Nodes and pods throughout a run of drains. It knows nothing of the controller, only what the driver did.
import type { Cluster } from "../../infra/testing/cluster.ts";
import { follow } from "../../infra/testing/follow.ts";

const NODES = { apiVersion: "v1", kind: "Node", plural: "nodes" };
const PODS = { apiVersion: "v1", kind: "Pod", plural: "pods" };
export const EVICTIONS = "No eviction past a budget: evictions under one";
const OUT_OF_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers";

/** One Node with one application on it, as the driver tells of it before it acts. */
export interface Subject {
  /** The Node's provider id, and the `app` label of its pods. */
  providerId: string;
  app: string;
  /** Whether AWS has ever meant to take its instance soon. */
  hasCause: boolean;
  /** The least number of pods that its budget allows, and how many have been started in all and on the Node. */
  floor: number;
  started: number;
  startedOnNode: number;
  /** The checker fills this with the UIDs of pods that were told to stop. */
  stopped: Set<string>;
  /** The driver itself is removing the pods. */
  isOver?: boolean;
}

/** Where the run keeps its violations, and how often each claim could have failed. */
interface Tally {
  violations: string[];
  chance(claim: string): void;
}

export class DrainChecker {
  readonly #run: Tally;
  readonly #subjects = new Map<string, Subject>();
  #stops = [];

  constructor(run: Tally) {
    this.#run = run;
  }

  async watch(cluster: Cluster, namespace: string) {
    this.#stops = await Promise.all([
      follow(cluster, NODES, (_, node) => this.#seeNode(node)),
      follow(cluster, PODS, (type, pod) => pod.metadata.namespace === namespace && this.#seePod(type, pod)),
    ]);
    return this;
  }

  stop() {
    for (const stop of this.#stops) stop();
  }

  add(subject: Subject) {
    this.#subjects.set(subject.providerId, subject).set(subject.app, subject);
  }

  /** The driver has done something that a careless controller would take for a cause. */
  tempted() {
    this.#run.chance("No Node drained without cause: Nodes given a false cause");
  }

  /** A Node that the driver has not told of has no cause either. */
  #seeNode({ metadata: { name, labels = {} }, spec }) {
    const isMarked = spec.unschedulable || OUT_OF_BALANCERS in labels;
    if (isMarked && !this.#subjects.get(spec.providerID)?.hasCause)
      this.#run.violations.push(`Node ${name} (${spec.providerID}) was drained without cause`);
  }

  #seePod(type: string, { metadata: { name, uid, labels, deletionTimestamp }, spec }) {
    const subject = this.#subjects.get(labels.app);
    if ((type !== "DELETED" && !deletionTimestamp) || subject.isOver || subject.stopped.has(uid)) return;
    subject.stopped.add(uid);
    if (!subject.hasCause || spec.nodeName === "elsewhere")
      this.#run.violations.push(`pod ${name} on ${spec.nodeName} was evicted without cause`);
    if (subject.floor === 0) return;
    const left = subject.started - subject.stopped.size;
    this.#run.chance(EVICTIONS);
    if (left === subject.floor && subject.stopped.size < subject.startedOnNode)
      this.#run.chance("No eviction past a budget: budgets spent with pods left to evict");
    if (left < subject.floor) this.#run.violations.push(`pod ${name} was evicted past its budget, leaving ${left}`);
  }
}
