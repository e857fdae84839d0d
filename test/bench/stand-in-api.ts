// Many light API servers in one: each cluster is a path, with objects in memory and no validation.
import { randomUUID } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { listen } from "../../infra/local/ports.ts";
import { matches, parseSelector } from "../../shared/kube/selector.ts";

const PATH =
  /^\/([^/]+)\/(?:api|apis\/[^/]+)\/[^/]+(?:\/namespaces\/([^/]+)(?=\/[^/]))?\/([^/]+)(?:\/([^/]+))?(?:\/([^/]+))?$/;

function merged(target, patch) {
  if (typeof patch !== "object" || Array.isArray(patch)) return patch;
  const result = { ...target };
  for (const [key, value] of Object.entries(patch)) {
    if (value === null) delete result[key];
    // As a strategic merge treats them.
    else if (key === "conditions")
      result[key] = [...(result[key] ?? []).filter((old) => !value.some(({ type }) => type === old.type)), ...value];
    else result[key] = merged(result[key], value);
  }
  return result;
}

export class StandInApi {
  /** Called before each request. It may take its time. */
  delay: (cluster: string, method: string, plural: string) => unknown = () => {};
  /** Called for each object that is stored. */
  onChange: (cluster: string, plural: string, object) => void = () => {};
  #collections = new Map();
  /** The snapshots that paged lists are reading, by version. */
  #lists = new Map();
  #version = 1;
  #servers = [];
  #added = 0;
  #like;

  /** It borrows the certificate of a real cluster. A busy Node accepts one connection a turn on each port. */
  async start(like, ports = 10) {
    this.#like = like;
    const options = { cert: like.ca, key: readFileSync(like.keyFile), keepAliveTimeout: 0, noDelay: true };
    for (let i = 0; i < ports; i++) {
      const server = createServer(options, (request, response) =>
        this.#serve(request, response).catch(() => response.destroy()),
      );
      this.#servers.push({ server, url: `https://127.0.0.1:${await listen(server)}` });
    }
    return this;
  }

  stop() {
    for (const { server } of this.#servers) server.close().closeAllConnections();
  }

  /** Returns the cluster's entry for the configuration. */
  add(name: string, dir: string) {
    this.put(name, "namespaces", { metadata: { name: "kube-system" } });
    const kubeconfig = join(dir, `${name}.kubeconfig`);
    const { url } = this.#servers[this.#added++ % this.#servers.length];
    const cluster = { server: `${url}/${name}`, "certificate-authority": this.#like.caFile };
    const entries = {
      clusters: [{ name, cluster }],
      users: [{ name, user: { token: "any" } }],
      contexts: [{ name, context: { cluster: name, user: name } }],
    };
    writeFileSync(
      kubeconfig,
      JSON.stringify({ apiVersion: "v1", kind: "Config", ...entries, "current-context": name }),
    );
    return { name, kubeconfig };
  }

  put(cluster: string, plural: string, given) {
    const collection = this.#collection(cluster, plural);
    const id = `${given.metadata.namespace ?? ""}/${given.metadata.name}`;
    const before = collection.objects.get(id);
    const { uid = randomUUID(), creationTimestamp = new Date().toISOString() } = before?.metadata ?? {};
    const object = {
      ...given,
      metadata: { ...given.metadata, uid, creationTimestamp, resourceVersion: String(++this.#version) },
    };
    if (plural === "customresourcedefinitions")
      object.status = { conditions: [{ type: "Established", status: "True" }] };
    collection.objects.set(id, object);
    for (const watch of collection.watches) watch(before ? "MODIFIED" : "ADDED", object);
    this.onChange(cluster, plural, object);
    return object;
  }

  #collection(cluster: string, plural: string) {
    const id = `${cluster} ${plural}`;
    if (!this.#collections.has(id)) this.#collections.set(id, { objects: new Map(), watches: new Set() });
    return this.#collections.get(id);
  }

  async #serve(request, response) {
    const { pathname, searchParams: query } = new URL(request.url, "https://127.0.0.1");
    const [, cluster, namespace, plural, name, subresource] = PATH.exec(pathname) ?? [];
    const body = JSON.parse((await text(request)) || "null");
    await this.delay(cluster, request.method, plural);
    const reply = (code, value) => {
      const json = JSON.stringify(value);
      const isZipped = json.length > 128 * 1024 && request.headers["accept-encoding"] === "gzip";
      const payload = isZipped ? gzipSync(json, { level: 1 }) : json;
      response.writeHead(code, isZipped ? { "content-encoding": "gzip" } : {}).end(payload);
    };
    const refuse = (code, reason) => reply(code, { kind: "Status", code, reason, message: reason, details: { name } });
    if (subresource === "token") return reply(201, { status: { token: "any" } });
    if (request.method === "POST") return reply(201, plural === "events" ? body : this.put(cluster, plural, body));
    if (!name) return this.#read(this.#collection(cluster, plural), namespace, query, response, reply);

    const stored = this.#collection(cluster, plural).objects.get(`${namespace ?? ""}/${name}`);
    if (!stored && !request.headers["content-type"]?.includes("apply")) return refuse(404, "NotFound");
    if (request.method === "GET" || request.method === "DELETE") return reply(200, stored);
    const { resourceVersion = stored?.metadata.resourceVersion } = body.metadata ?? {};
    if (stored && resourceVersion !== stored.metadata.resourceVersion) return refuse(409, "Conflict");
    reply(200, this.put(cluster, plural, merged(stored, body)));
  }

  #read({ objects, watches }, namespace, query, response, reply) {
    const selector = parseSelector(query.get("labelSelector") ?? "");
    const isChosen = ({ metadata }) =>
      (namespace ?? metadata.namespace) === metadata.namespace && matches(selector, metadata.labels);
    if (!query.has("watch")) {
      const [from, version = ++this.#version] = (query.get("continue") ?? "0").split(" ").map(Number);
      if (from === 0) this.#lists.set(version, [...objects.values()].filter(isChosen));
      const items = this.#lists.get(version).slice(from, from + Number(query.get("limit") ?? 1e9));
      const next = items.length === Number(query.get("limit")) ? `${from + items.length} ${version}` : undefined;
      if (!next) this.#lists.delete(version);
      return reply(200, { metadata: { resourceVersion: String(version), continue: next }, items });
    }
    const send = (type, object) => isChosen(object) && response.write(`${JSON.stringify({ type, object })}\n`);
    response.flushHeaders();
    for (const object of objects.values())
      if (Number(object.metadata.resourceVersion) > Number(query.get("resourceVersion"))) send("MODIFIED", object);
    watches.add(send);
    const timer = setTimeout(() => watches.delete(send) && response.end(), 1000 * Number(query.get("timeoutSeconds")));
    response.on("close", () => {
      clearTimeout(timer);
      watches.delete(send);
    });
  }
}
