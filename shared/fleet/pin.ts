/** Ties a configured name to one cluster. */
export interface Pin {
  /** The UID of its kube-system namespace. */
  uid: string;
}

export const PINS = "pins";
export const pinKey = (cluster: string) => ({ pk: PINS, sk: cluster });
