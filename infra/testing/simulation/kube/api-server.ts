// A Kubernetes API server in memory. test/contract/kubernetes.test.ts holds it to the real one's answers.

import type { V1SelfSubjectAccessReview } from "@kubernetes/client-node";
import type { RbacRule } from "../../../../shared/kube/rbac.ts";
import { pathOf } from "../../../../shared/kube/resources.ts";
import type { KubeRequest } from "../../../../shared/kube/transport.ts";
import { NAMESPACES, SERVICE_CIDRS, SYSTEM_NAMESPACES } from "./built-in.ts";
import { followCrds } from "./crd-lifecycle.ts";
import { CRDS } from "./crds.ts";
import { discover } from "./discovery.ts";
import { collectGarbage } from "./garbage.ts";
import { type ApiObject, clone } from "./json.ts";
import type { Kind } from "./kind.ts";
import { Lists, metadataOf } from "./lists.ts";
import { PODS } from "./pods.ts";
import { Authorizer } from "./rbac.ts";
import { type Host, Registry } from "./registry.ts";
import { isBuiltInGroup, type Route, routeOf } from "./route.ts";
import { scaleOf } from "./scale.ts";
import { SERVICE_RANGE } from "./services.ts";
import { type Answer, NotModelled, noSuchPath, notFound, Refusal } from "./status.ts";
import type { Change, ChangeType } from "./store.ts";
import { type WatchEvent, Watches } from "./watches.ts";
import { Write } from "./writes.ts";

/** `resource` is the plural, such as `nodes`. The objects are frozen. */
export type Observer = (
  type: ChangeType,
  resource: string,
  object: ApiObject,
  before: ApiObject | undefined,
  user: string | undefined,
) => void;

const REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

/** A request for something that is not modelled throws `NotModelled`. */
export class ApiServer {
  readonly #registry: Registry;
  readonly #lists: Lists;
  readonly #watches: Watches;
  readonly #authorizer = new Authorizer();

  /** The host is the server's only source of time and randomness. */
  constructor(host: Host) {
    this.#registry = new Registry(host);
    const { store } = this.#registry;
    this.#lists = new Lists(store);
    this.#watches = new Watches(store);
    store.listeners.add((change) => {
      this.#watches.announce(change);
      followCrds(this.#registry, change, (kind) => this.#watches.end(kind));
    });
    for (const name of SYSTEM_NAMESPACES) this.#create(NAMESPACES, { metadata: { name } });
    this.#create(SERVICE_CIDRS, { metadata: { name: "kubernetes" }, spec: { cidrs: [SERVICE_RANGE] } });
  }

  /** The caller may keep and change the body. The body of a 404 for a path that nothing serves is a string. */
  handle(request: KubeRequest, user?: string): Answer {
    try {
      const { status, body } = this.#answer(request, user);
      const isCut = request.metadataOnly === "object" && (body as ApiObject).kind !== "Status";
      return { status, body: clone(isCut ? metadataOf(body as ApiObject) : body) };
    } catch (error) {
      return refused(error);
    }
  }

  /**
   * Replays the changes since the request's `resourceVersion` before it returns, and then follows. The objects are
   * frozen. `ended` is called when the server ends the watch: after an ERROR, or when the kind's CRD changes or goes.
   * `timeoutSeconds` is left to the caller.
   */
  watch(
    request: KubeRequest,
    emit: (event: WatchEvent) => void,
    user?: string,
    ended: () => void = () => {},
  ): { status: number; body?: unknown; stop(): void } {
    try {
      const route = routeOf({ ...request, query: { ...request.query, watch: true } });
      if (route?.verb !== "watch") throw new NotModelled(`a watch of ${request.path}`);
      const receiver = { emit, ended, metadataOnly: request.metadataOnly !== undefined };
      return { status: 200, stop: this.#watches.open(this.#kindFor(route, user), route, receiver) };
    } catch (error) {
      return { ...refused(error), stop() {} };
    }
  }

  /** Tells the latest version to each watch that allows bookmarks. */
  bookmark(): void {
    this.#watches.bookmark();
  }

  /** Forgets every version before the latest. Open watches go on. */
  compact(): void {
    this.#registry.store.compact();
  }

  /** Calls the observer within each write, and gives the function that stops this. */
  observe(observer: Observer): () => void {
    const { listeners } = this.#registry.store;
    const listener = ({ type, kind, object, before, user }: Change) =>
      observer(type, kind.plural, object, before, user);
    listeners.add(listener);
    return () => void listeners.delete(listener);
  }

  install(crd: object): void {
    this.#create(CRDS, crd);
  }

  /** Replaces the user's rules. A user who was never given any is an administrator. */
  authorize(user: string, rules: RbacRule[]): void {
    this.#authorizer.rules.set(user, rules);
  }

  /** One pass of what kube-controller-manager does for owner references and terminating namespaces. */
  collectGarbage(): void {
    collectGarbage(this.#registry);
  }

  #create(kind: Kind, object: object): void {
    const query = { fieldManager: "kube-apiserver" };
    const { status, body } = this.handle({ method: "POST", path: pathOf(kind), query, body: object });
    if (status !== 201) throw new Error(`cannot create the ${kind.kind}: ${JSON.stringify(body)}`);
  }

  #answer(request: KubeRequest, user: string | undefined): Answer {
    const { method, path, contentType } = request;
    // The server gets what the wire would carry, and nothing that the caller can still change.
    const body: unknown = request.body ? JSON.parse(JSON.stringify(request.body)) : undefined;
    if (method === "POST" && path === REVIEWS) return this.#review(body as V1SelfSubjectAccessReview, user);
    const route = routeOf(request);
    if (!route && method === "GET") return { status: 200, body: discover([...this.#registry.kinds.values()], path) };
    if (!route) throw new NotModelled(`${method} ${path}`);
    const kind = this.#kindFor(route, user);
    const { verb, namespace, name, subresource } = route;
    if (verb === "list") return { status: 200, body: this.#lists.page(kind, route, request.metadataOnly === "list") };
    if (verb === "get" && name) {
      const object = this.#registry.find(kind, namespace, name);
      return { status: 200, body: subresource === "scale" ? scaleOf(kind, object) : object };
    }
    const write = new Write(this.#registry, kind, route, user);
    if (subresource === "eviction") return write.evict(body);
    if (verb === "create" && !name) return write.create(body);
    if (verb === "update" && name) return write.replace(body);
    if (verb === "delete" && !subresource) return write.delete(body);
    if (verb === "deletecollection") return write.deleteAll(body);
    if (verb !== "patch" || !name) throw new NotModelled(`${verb} on ${path}`);
    if (contentType !== "application/apply-patch+yaml") return write.patch(body, contentType);
    return write.apply(body, () => this.#authorizer.check(user, { ...route, verb: "create" }));
  }

  /** The kind that a request is for, if the user may make it and the server serves it. */
  #kindFor(route: Route, user: string | undefined): Kind {
    const { verb, apiVersion, group, plural, namespace, name = "", subresource } = route;
    this.#authorizer.check(user, route);
    const kind = this.#registry.kinds.get(`${apiVersion}/${plural}`);
    if (!kind) throw isBuiltInGroup(group) ? new NotModelled(`${plural} in ${apiVersion}`) : noSuchPath();
    if (kind.namespaced ? !namespace && verb !== "list" && verb !== "watch" : namespace) {
      throw new NotModelled(`${verb} on ${plural} ${namespace ? "in" : "without"} a namespace`);
    }
    if (!subresource || ((subresource === "status" || subresource === "scale") && kind[subresource])) return kind;
    if (kind === PODS && subresource === "eviction" && verb === "create") return kind;
    throw kind.published ? notFound(kind, name) : new NotModelled(`${verb} on ${plural}/${subresource}`);
  }

  #review(review: V1SelfSubjectAccessReview, user: string | undefined): Answer {
    const { verb = "", group = "", resource = "", subresource, namespace, name } = review.spec.resourceAttributes ?? {};
    const allowed = this.#authorizer.allows(user, { verb, group, plural: resource, subresource, namespace, name });
    return { status: 201, body: { ...review, status: { allowed } } };
  }
}

function refused(error: unknown): Answer {
  if (!(error instanceof Refusal)) throw error;
  return { status: error.status, body: clone(error.body) };
}
