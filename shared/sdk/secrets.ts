// Settings that refer to a secret. Only the reference is deployed, and the function reads the value when it needs it.
import { GetSecretValueCommand, SecretsManagerClient } from "@aws-sdk/client-secrets-manager";
import { GetParameterCommand, SSMClient } from "@aws-sdk/client-ssm";
import * as z from "zod/mini";
import { conceal } from "../concealed.ts";
import { optional, section, text } from "../config/fields.ts";
import { messageOf } from "../errors.ts";
import { clock } from "../time.ts";
import type { FleetContext } from "./context.ts";
import { ReconcileError } from "./outcome.ts";

/** A rotated secret is used within this time. */
const KEPT_FOR_MS = 60_000;

/** It has one of the first two, each a name or an ARN. */
export interface SecretRef {
  fromSecretsManager?: string | undefined;
  fromParameterStore?: string | undefined;
  /** For a value that is a JSON object: the key to take. */
  jsonKey?: string | undefined;
}

/** The schema of a setting that refers to a secret. The controller's role gets the right to read that one secret. */
export function secretRef() {
  const name = optional(text("a name or an ARN, without wildcards", /^[\w/+=.@:!-]+$/));
  const advice = "must be { fromSecretsManager: NAME } or { fromParameterStore: NAME }, and never the secret itself";
  // Any other message would repeat the value.
  const isMapping = z.custom<unknown>((value) => typeof value === "object" && value !== null, advice);
  const ref = section({ fromSecretsManager: name, fromParameterStore: name, jsonKey: optional(text("a key")) });
  const namesOne = (given: SecretRef) => !given.fromSecretsManager !== !given.fromParameterStore;
  return z.pipe(isMapping, ref).check(z.refine(namesOne, advice));
}

const known = new Map<string, { value: string; until: number }>();

/** The secret's value. From then on it is blanked out of the function's log lines and errors. */
export async function readSecret(context: Pick<FleetContext, "aws" | "once">, ref: SecretRef): Promise<string> {
  const name = ref.fromSecretsManager ?? ref.fromParameterStore;
  const id = JSON.stringify([ref.fromSecretsManager, ref.fromParameterStore]);
  async function load() {
    const value = await fetchValue(context, ref);
    known.set(id, { value, until: clock.now() + KEPT_FOR_MS });
    return value;
  }
  try {
    const last = known.get(id);
    const whole = last && last.until > clock.now() ? last.value : await context.once(`secret ${id}`, load);
    const value = ref.jsonKey === undefined ? whole : fieldOf(whole, ref.jsonKey);
    conceal(value);
    return value;
  } catch (cause) {
    const options = {
      reason: "SecretUnreadable",
      fix: "create the secret, or correct the setting that names it",
      cause,
    };
    throw new ReconcileError(`the secret ${name} could not be read: ${messageOf(cause)}`, options);
  }
}

async function fetchValue({ aws }: Pick<FleetContext, "aws">, ref: SecretRef): Promise<string> {
  const { fromSecretsManager: SecretId, fromParameterStore: Name } = ref;
  const value = SecretId
    ? (await aws(SecretsManagerClient).send(new GetSecretValueCommand({ SecretId }))).SecretString
    : (await aws(SSMClient).send(new GetParameterCommand({ Name, WithDecryption: true }))).Parameter?.Value;
  if (value === undefined) throw new Error("it is not text");
  return value;
}

function fieldOf(json: string, key: string): string {
  try {
    const value = JSON.parse(json)[key];
    if (typeof value === "string" || typeof value === "number") return String(value);
  } catch {
    // The parser's message would quote the secret.
  }
  throw new Error(`it is not a JSON object with text under the key ${key}`);
}
