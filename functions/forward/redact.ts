// What must never leave a cluster. All of this is pure.

const REDACTED = "[redacted]";

/** Annotations in which kubectl, kapp, Rancher, Banzai's operators and OpenShift keep a copy of an object's content. */
export const COPIES = [
  "kubectl.kubernetes.io/last-applied-configuration",
  "kapp.k14s.io/original",
  "objectset.rio.cattle.io/applied",
  "banzaicloud.com/last-applied",
  "openshift.io/token-secret.value",
];

export const isMapping = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export const mapValues = <T>(mapping: object, change: (value: unknown, key: string) => T): Record<string, T> =>
  Object.fromEntries(Object.entries(mapping).map(([key, value]) => [key, change(value, key)]));

/** Any tool may copy a Secret into an annotation, so each annotation has to be asked for by name. */
export function isSafeInSecret(path: string): boolean {
  if (COPIES.some((name) => path === `metadata.annotations.${name}`)) return false;
  return /^(type|immutable|metadata\.(?!annotations$).+)$/.test(path);
}

/** It looks at every depth, since pod templates and whole manifests are embedded in other kinds. */
export function redact(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(redact);
  if (!isMapping(value)) return value;
  return mapValues(value, (inner, key) => {
    if (COPIES.includes(key) || (value.kind === "Secret" && (key === "data" || key === "stringData"))) return REDACTED;
    return /^env$|Env(Vars)?$|^envVars$/.test(key) ? redactEnv(inner) : redact(inner);
  });
}

/** Custom resources also write their variables as a mapping, or as `NAME=value`. */
function redactEnv(env: unknown): unknown {
  if (isMapping(env)) return mapValues(env, () => REDACTED);
  if (!Array.isArray(env)) return env;
  return env.map((variable) =>
    isMapping(variable)
      ? mapValues(variable, (inner, key) => (key === "name" || key === "valueFrom" ? inner : REDACTED))
      : REDACTED,
  );
}
