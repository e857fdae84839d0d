import { type KubeClient, type Ref, SECRETS } from "../../shared/sdk.ts";
import type { Entry, Notice } from "./entry.ts";

/** Of a notice as it is published. */
export const NOTICE_FORMAT = 1;

/** Resolves once the destination has the notice, to false if it has no use for it. One is made for each batch. */
export type Sender = (entry: Entry, notice: Notice, signal: AbortSignal) => Promise<boolean>;

export function payloadOf(cluster: string, { name, instanceId, ip }: Entry, { id, reason, time }: Notice) {
  return {
    id,
    cluster,
    node: name,
    instanceId: instanceId ?? null,
    ip: ip ?? null,
    reason,
    time: new Date(time).toISOString(),
  };
}

export async function readSecret(kube: KubeClient, ref: Ref, key: string): Promise<Buffer> {
  const secret = await kube.get(SECRETS, ref);
  const value = secret?.data?.[key];
  const lack = secret ? `has no key ${key}` : "does not exist";
  if (typeof value !== "string" || !value) throw new Error(`the Secret ${ref.namespace}/${ref.name} ${lack}`);
  return Buffer.from(value, "base64");
}

/** Runs `load` at most once, and only if asked. A failure is shared too. */
export function once<T>(load: () => Promise<T>): () => Promise<T> {
  let result: Promise<T> | undefined;
  return () => (result ??= load());
}
