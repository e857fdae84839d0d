// One cluster, as one pass over one Service reads and writes it.
import { differences } from "../../shared/kube/diff.ts";
import { afterRepair, describeRepair, holdOn, isActive } from "../../shared/kube/disputes.ts";
import { isGone } from "../../shared/kube/errors.ts";
import { isStoredAlready, type Schema } from "../../shared/kube/schema.ts";
import {
  type Context,
  digest,
  hasCode,
  type KubeClient,
  type KubeEvent,
  type KubeObject,
  NAMESPACES,
  type Resource,
} from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { type Job, json, type ServiceRef, SLICES, type Slice } from "./api.ts";
import { type Hold, NAMESPACE, terminatingHold } from "./holds.ts";
import { type Origin, originOf } from "./metadata.ts";
import type { Occupant } from "./overlap.ts";

/** The cluster itself, or the sweep's snapshot of it. */
export interface Access extends Pick<Context, "record" | "dryRun"> {
  kube: Pick<KubeClient, "get" | "create" | "replace" | "patch" | "delete">;
  slices(service: ServiceRef): Promise<Slice[]>;
  schemaOf(resource: Resource): Promise<Schema | undefined>;
  occupants(addresses: readonly string[] | "all"): Promise<Occupant>;
  wrote(job: Job, action: string, object: string): void;
}

/** The member cannot take this as it stands, and trying again will not change that. */
export class Refused extends Error {}

/** No watch reports the end of this refusal, so the Service is looked at again. */
export class RefusedForNow extends Refused {}

export class Member {
  readonly name: string;
  readonly ref: ServiceRef;
  holds: Hold[] = [];
  createdUid: string | undefined;
  /** Whether an earlier pass has been here, so that a write may be a repair. */
  isKnown = false;
  mayCreateNamespace = false;
  /** Whether its copies may hold an address that it uses itself, so that all are checked, and not only new ones. */
  mayOverlap = false;
  /** Why the pass has nothing more to do with it. */
  leftOut: Error | undefined;
  readonly #open: () => Access;
  #opened: Access | undefined;

  /** `open` is called only once there is work, since a frozen cluster has no context. */
  constructor(name: string, ref: ServiceRef, open: () => Access) {
    this.name = name;
    this.ref = ref;
    this.#open = open;
  }

  get<T>(resource: Resource<T>, name = this.ref.name): Promise<KubeObject<T> | undefined> {
    return this.#kube.get(resource, resource === NAMESPACES ? { name } : { ...this.ref, name });
  }

  slices(name = this.ref.name): Promise<Slice[]> {
    return this.#access.slices({ ...this.ref, name });
  }

  schemaOf(resource: Resource): Promise<Schema | undefined> {
    return this.#access.schemaOf(resource);
  }

  async occupants(addresses: readonly string[] | "all"): Promise<Occupant> {
    if (this.leftOut) throw this.leftOut;
    return this.#access.occupants(addresses);
  }

  originOf({ metadata }: KubeObject): Origin | undefined {
    return metadata.uid === this.createdUid ? "created" : originOf(metadata, this.name);
  }

  /**
   * Creates the object or replaces `existing`, unless that changes nothing or is on hold, and gives what is there then.
   * `intent` is whatever the object follows. Without one, the write is known to be no repair.
   */
  async put<T>(
    resource: Resource<T>,
    object: { metadata: { name: string } },
    existing: KubeObject<T> | undefined,
    intent?: unknown,
  ): Promise<KubeObject<T> | undefined> {
    const desired = json(object);
    if (existing && (await isStoredAlready(desired, existing, () => this.schemaOf(resource)))) return existing;
    return this.#write(resource, desired, existing, intent, () =>
      existing ? this.#kube.replace(resource, desired) : this.#create(resource, desired),
    );
  }

  /** Sets labels, annotations or finalizers, and with `null` removes them. */
  mark<T>(resource: Resource<T>, existing: KubeObject<T>, marks: object): Promise<KubeObject<T> | undefined> {
    const { uid, resourceVersion } = existing.metadata;
    const patch = { metadata: { ...marks, uid, resourceVersion } };
    const desired = { ...existing, metadata: { ...existing.metadata, ...marks } };
    return this.#write(resource, desired, existing, marks, () => this.#kube.patch(resource, existing.metadata, patch));
  }

  async setStatus<T>(resource: Resource<T>, existing: KubeObject<T> & { status?: object }, fields: object) {
    const { uid, resourceVersion } = existing.metadata;
    const [desired, stored] = [{ status: { ...existing.status, ...json(fields) } }, { status: existing.status }];
    if (!resourceVersion || (await isStoredAlready(desired, stored, () => this.schemaOf(resource)))) return;
    const patch = { metadata: { uid, resourceVersion }, status: fields };
    await this.#kube.patch(resource, existing.metadata, patch, { subresource: "status" });
  }

  async delete(resource: Resource, { metadata }: KubeObject): Promise<void> {
    const object = `${resource.kind} ${metadata.name}`;
    if (metadata.deletionTimestamp) return;
    await this.#kube.delete(resource, metadata);
    this.holds = this.holds.filter((hold) => hold.object !== object);
    this.#access.wrote(jobFor(resource), "delete", object);
  }

  async record(resource: Resource, { metadata }: KubeObject, events: readonly KubeEvent[]): Promise<void> {
    await Promise.all(events.map((event) => this.#access.record(resource, metadata, event)));
  }

  get #access(): Access {
    this.#opened ??= this.#open();
    return this.#opened;
  }

  /** Work that has been given up on must not go on writing once the pass has ended. */
  get #kube(): Access["kube"] {
    if (this.leftOut) throw this.leftOut;
    return this.#access.kube;
  }

  async #write<T>(
    resource: Resource<T>,
    desired: { metadata: { name: string } },
    existing: KubeObject<T> | undefined,
    intent: unknown,
    send: () => Promise<KubeObject<T> | undefined>,
  ): Promise<KubeObject<T> | undefined> {
    // Only what a dry run has pretended to create has no version.
    if (existing && !existing.metadata.resourceVersion) return existing;
    const [job, object] = [jobFor(resource), `${resource.kind} ${desired.metadata.name}`];
    const repair =
      this.isKnown && intent !== undefined
        ? {
            cluster: this.name,
            job,
            object,
            intent: digest(intent),
            ...describeRepair(object, differences(desired, existing, 3), existing),
          }
        : undefined;
    if (repair && holdOn(this.holds, repair, clock.now())) return existing;
    const stored = await send();
    // Admission, or an older CRD, can turn a write into one that changes nothing.
    if (!stored || stored.metadata.resourceVersion === existing?.metadata.resourceVersion) return stored;
    if (repair && !this.#access.dryRun) this.holds = afterRepair(this.holds, repair, clock.now());
    this.#access.wrote(job, existing ? "update" : "create", object);
    return stored;
  }

  async #create<T>(resource: Resource<T>, object: { metadata: { name: string } }): Promise<KubeObject<T> | undefined> {
    const { namespace } = this.ref;
    if (this.holds.some((hold) => hold.object === NAMESPACE && isActive(hold, clock.now()))) return undefined;
    try {
      return await this.#kube.create(resource, object);
    } catch (error) {
      if (isTerminating(error)) {
        const others = this.holds.filter((hold) => hold.object !== NAMESPACE);
        this.holds = [...others, terminatingHold(this.name, "collect", namespace, clock.now())];
        return undefined;
      }
      if (!isGone(error, namespace) || !this.mayCreateNamespace) throw error;
    }
    await this.#kube.create(NAMESPACES, { metadata: { name: namespace } }).catch((error: unknown) => {
      if (!hasCode(error, 409)) throw error;
    });
    // A dry run leaves nowhere to try the object.
    return this.#access.dryRun ? undefined : this.#kube.create(resource, object);
  }
}

const jobFor = (resource: Resource): Job => (resource === SLICES ? "slices" : "service");

function isTerminating(error: unknown): boolean {
  const causes = hasCode(error, 403) ? error.status?.details?.causes : undefined;
  return causes?.some(({ reason }) => reason === "NamespaceTerminating") ?? false;
}
