import { gunzipSync, gzipSync } from "node:zlib";

/** Table capacity is billed by the kilobyte, and Kubernetes JSON shrinks about tenfold. */
export function pack(value: unknown): Uint8Array {
  return gzipSync(JSON.stringify(value));
}

export function unpack<T>(bytes: Uint8Array): T {
  return JSON.parse(gunzipSync(bytes).toString());
}
