// The in-memory API server and the real one, behind one interface.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Agent, request } from "undici";
import { Cluster, startEtcd } from "../../infra/testing/cluster.ts";
import { ApiServer } from "../../infra/testing/simulation/kube/api-server.ts";
import { until } from "../../infra/testing/wait.ts";
import { pathOf, resource } from "../../shared/kube/resources.ts";

export const CRDS = resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
const rbac = (kind) => resource("rbac.authorization.k8s.io/v1", kind, `${kind.toLowerCase()}s`);

export async function startModel() {
  const server = new ApiServer({ now: Date.now, randomId: randomUUID });
  return {
    handle: async (call, user?) => server.handle(call, user),
    async watch(call, user?) {
      const watch = { events: [], ended: false };
      const emit = (event) => watch.events.push(event);
      const end = () => Object.assign(watch, { ended: true });
      return Object.assign(watch, server.watch(call, emit, user, end));
    },
    install: async (crd) => server.install(crd),
    authorize: async (user, rules) => server.authorize(user, rules),
    compact: async () => server.compact(),
    bookmark: () => server.bookmark(),
    collectGarbage: () => server.collectGarbage(),
    budgetCounts: async () => {},
    stop: async () => {},
  };
}

export async function startReal() {
  const dir = mkdtempSync(join(tmpdir(), "outboard-contract-"));
  const etcd = await startEtcd(dir);
  // The watch cache would go on serving the versions of Secrets that etcd has compacted.
  const cluster = await new Cluster("real", dir, etcd.url, { "watch-cache-sizes": "secrets#0" }).start();
  cluster.runControllerManager(["garbagecollector", "namespace", "disruption"]);
  const dispatcher = new Agent({ connect: { ca: cluster.ca }, allowH2: false });

  // A Transport would hide the status of a success, and would retry.
  function send({ method, path, query = {}, body, contentType = "application/json", metadataOnly }, user, signal?) {
    const form = `as=PartialObjectMetadata${metadataOnly === "list" ? "List" : ""};g=meta.k8s.io;v=v1`;
    const headers = {
      accept: metadataOnly ? `application/json;${form}` : "application/json",
      authorization: cluster.endpoint.authorization,
      "content-type": contentType,
      "user-agent": "outboard",
      "impersonate-user": user,
    };
    const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined));
    const options = { method, headers, body: JSON.stringify(body), dispatcher, signal };
    return request(`${cluster.url}${path}?${search}`, options);
  }

  async function handle(call, user?) {
    const { statusCode, headers, body } = await send(call, user);
    return { status: statusCode, body: await (headers["content-type"]?.includes("json") ? body.json() : body.text()) };
  }

  return {
    handle,
    async watch(call, user?) {
      const stopped = new AbortController();
      const query = { ...call.query, watch: true };
      const { statusCode: status, body } = await send({ ...call, query }, user, stopped.signal);
      const watch = { status, events: [], ended: false, stop: () => stopped.abort() };
      if (status !== 200) return { ...watch, body: await body.json() };
      let partial = "";
      body.setEncoding("utf8").on("data", (chunk) => {
        const lines = (partial + chunk).split("\n");
        partial = lines.pop();
        watch.events.push(...lines.map((line) => JSON.parse(line)));
      });
      body.on("end", () => Object.assign(watch, { ended: true })).on("error", () => {});
      return watch;
    },
    async install(crd) {
      await cluster.kube.create(CRDS, crd);
      const { group, versions, names } = crd.spec;
      for (const { name } of versions) {
        const isListed = ({ body }) => body.resources?.some((each) => each.name === names.plural);
        await until("the CRD is served", () =>
          handle({ method: "GET", path: `/apis/${group}/${name}` }).then(isListed),
        );
      }
    },
    async authorize(user, rules) {
      for (const [i, { namespace, ...rule }] of rules.entries()) {
        const [metadata, kind] = [{ name: `${user}-${i}`, namespace }, namespace ? "Role" : "ClusterRole"];
        await cluster.kube.create(rbac(kind), { metadata, rules: [rule] });
        const binding = { metadata, roleRef: { kind, name: metadata.name }, subjects: [{ kind: "User", name: user }] };
        await cluster.kube.create(rbac(`${kind}Binding`), binding);
        const right = [
          rule.verbs[0],
          [rule.resources[0].split("/")[0], rule.resourceNames?.[0]].filter(Boolean).join("/"),
        ];
        const flags = [
          `--as=${user}`,
          `--namespace=${namespace ?? ""}`,
          `--subresource=${rule.resources[0].split("/")[1] ?? ""}`,
        ];
        await until("the rule holds", () => cluster.kubectl(["auth", "can-i", ...right, ...flags]).catch(() => false));
      }
    },
    async compact() {
      const post = (path, body) => request(`${etcd.url}/v3/kv/${path}`, { method: "POST", body: JSON.stringify(body) });
      const { header } = await (await post("range", { key: btoa("none") })).body.json();
      const { statusCode, body } = await post("compaction", { revision: header.revision, physical: true });
      assert.equal(statusCode, 200, await body.text());
    },
    // The server sends a bookmark shortly before a watch's timeout, and the controller manager runs all the time.
    bookmark() {},
    collectGarbage() {},
    /** Waits for the disruption controller, which the model does without. */
    async budgetCounts(kind, ref, healthy) {
      const isCounted = ({ body: { status } }) => status.observedGeneration === 1 && status.currentHealthy === healthy;
      await until("the budget is counted", () => handle({ method: "GET", path: pathOf(kind, ref) }).then(isCounted));
    },
    async stop() {
      await dispatcher.destroy();
      await cluster.close();
      await etcd.stop();
      rmSync(dir, { recursive: true, force: true });
    },
  };
}
