import { digest } from "../ids.ts";

/** Ties a configured name to one cluster. */
export interface Pin {
  /** The UID of its kube-system namespace. */
  uid: string;
  /** True from when a credential is stored until `disconnect` erases it. Items that lack it are older than the field. */
  connected?: boolean | undefined;
  /** Of the secret that its webhook calls carry. The secret itself is only in the cluster. */
  webhookDigest?: string | undefined;
}

export const PINS = "pins";
export const pinKey = (cluster: string) => ({ pk: PINS, sk: cluster });
export const secretDigest = (secret: string) => digest(secret, 64);
