import { type KubeObject, pathOf, type Resource } from "../../shared/kube/resources.ts";
import { pause } from "../../shared/time.ts";
import type { Cluster } from "./cluster.ts";

/**
 * Calls back for each object and then for each change, through broken watches and server restarts. It shares no code
 * with the watcher, so that it can check it. Resolves, once it has listed, to the function that stops it.
 */
export async function follow<T>(
  cluster: Cluster,
  resource: Resource<T>,
  onEvent: (type: string, object: KubeObject<T>) => void,
): Promise<() => void> {
  // A simulated cluster tells of its changes itself.
  if ("follow" in cluster && typeof cluster.follow === "function") return cluster.follow(resource, onEvent);
  const stop = new AbortController();
  const known = new Map<string, KubeObject<T>>();
  const emit: typeof onEvent = (type, object) => {
    if (type === "DELETED") known.delete(object.metadata.uid);
    else known.set(object.metadata.uid, object);
    onEvent(type, object);
  };
  const list = async () => {
    const listed = new Map<string, KubeObject<T>>();
    const at = await cluster.kube.scan(resource, {}, (object) => listed.set(object.metadata.uid, object));
    for (const [uid, object] of known) if (!listed.has(uid)) emit("DELETED", object);
    for (const [uid, object] of listed) emit(known.has(uid) ? "MODIFIED" : "ADDED", object);
    return at;
  };
  let version: string | undefined = await list();
  const watchOnce = async () => {
    version ??= await list();
    const query = { watch: true, resourceVersion: version };
    const request = { method: "GET", path: pathOf(resource), query, signal: stop.signal, timeoutMs: 600_000 } as const;
    for await (const line of await cluster.transport.stream(request)) {
      const { type, object } = JSON.parse(line);
      version = object.metadata?.resourceVersion;
      if (type === "ERROR") return;
      emit(type, object);
    }
  };
  void (async () => {
    while (!stop.signal.aborted) await watchOnce().catch(() => pause(100));
  })();
  return () => stop.abort();
}
