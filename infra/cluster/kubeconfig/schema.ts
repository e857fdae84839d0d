// The parts of a kubeconfig that we use. As with kubectl, unknown keys are ignored, and null or "" means unset.
import { z } from "zod";

const EXEC_V1 = "client.authentication.k8s.io/v1";
const EXEC_V1BETA1 = "client.authentication.k8s.io/v1beta1";

const unset = (value: unknown) => (value === null || value === "" ? undefined : value);
const optional = <T extends z.ZodType>(type: T) => z.preprocess(unset, type.optional());
const mapping = <Shape extends z.ZodRawShape>(shape: Shape) =>
  z.preprocess((value) => value ?? {}, z.object(shape, "must be a mapping"));
const list = <T extends z.ZodType>(item: T) => z.preprocess((value) => value ?? [], z.array(item, "must be a list"));

const string = z.preprocess((value) => value ?? "", z.string("must be a string; put it in quotes"));
const text = optional(string);
const required = string.refine(Boolean, "is missing");

/** kubectl reads YAML 1.1, which has more words for true and false. */
const flag = optional(
  z.union([z.boolean(), z.stringbool({ truthy: ["y", "yes", "on"], falsy: ["n", "no", "off"] })], {
    error: "must be true or false",
  }),
);

const base64 = optional(
  string
    .transform((value) => value.replace(/\s/g, ""))
    .refine((value) => /^[A-Za-z0-9+/]*={0,2}$/.test(value), "is not base64")
    .transform((value) => Buffer.from(value, "base64").toString()),
);

/** An entry's body is checked only when it is used, so that a broken one does not spoil the rest. */
const entries = list(z.preprocess((value) => value ?? {}, z.record(z.string(), z.unknown(), "must be a mapping")));

export const fileSchema = mapping({ clusters: entries, users: entries, contexts: entries, "current-context": text });

export const contextSchema = mapping({ cluster: required, user: text });

export const clusterSchema = mapping({
  server: required,
  "tls-server-name": text,
  "insecure-skip-tls-verify": flag,
  "certificate-authority": text,
  "certificate-authority-data": base64,
  "proxy-url": text,
  "disable-compression": flag,
  extensions: list(mapping({ name: text, extension: z.unknown().optional() })),
});

const execSchema = mapping({
  apiVersion: z.enum([EXEC_V1, EXEC_V1BETA1], `must be ${EXEC_V1} or ${EXEC_V1BETA1}`),
  command: required,
  args: list(string),
  env: list(mapping({ name: required, value: string })),
  installHint: text,
  provideClusterInfo: flag,
  interactiveMode: optional(z.enum(["Never", "IfAvailable", "Always"], "must be Never, IfAvailable or Always")),
}).refine(({ apiVersion, interactiveMode }) => apiVersion !== EXEC_V1 || interactiveMode, {
  path: ["interactiveMode"],
  error: `is missing, and ${EXEC_V1} needs it`,
});

export const userSchema = mapping({
  "client-certificate": text,
  "client-certificate-data": base64,
  "client-key": text,
  "client-key-data": base64,
  token: text,
  tokenFile: text,
  /** Not kubectl's, but the JavaScript client's spelling. */
  "token-file": text,
  username: text,
  password: text,
  as: text,
  "as-uid": text,
  "as-groups": list(string),
  "as-user-extra": optional(z.record(z.string(), list(string), "must be a mapping")),
  "auth-provider": optional(mapping({ name: required, config: mapping({ "id-token": text }) })),
  exec: optional(execSchema),
});

export const execCredentialSchema = mapping({
  apiVersion: required,
  kind: optional(z.literal("ExecCredential", "must be ExecCredential")),
  status: mapping({
    token: text,
    clientCertificateData: text,
    clientKeyData: text,
    expirationTimestamp: text.refine((time) => !time || !Number.isNaN(Date.parse(time)), "must be an RFC 3339 time"),
  }),
});

export type Cluster = z.output<typeof clusterSchema>;
export type User = z.output<typeof userSchema>;
export type Exec = z.output<typeof execSchema>;

/** The first mistake, by its key. No message above repeats a value, which might be a credential. */
export function firstProblem({ issues: [issue] }: z.ZodError): string {
  const path = issue?.path.map((key) => (typeof key === "number" ? `[${key}]` : `.${String(key)}`)) ?? [];
  return `${path.join("").replace(/^\./, "")} ${issue?.message}`.trim();
}
