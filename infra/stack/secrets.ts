// The rights to read the secrets that a controller's settings refer to. All of this is pure.
import type { IamRule } from "../../shared/aws/policy.ts";
import type { Account } from "../../shared/sdk/definition.ts";
import type { SecretRef } from "../../shared/sdk/secrets.ts";

const whyWildcard = "Secrets Manager adds six characters to a name, and a secret's KMS key is not known in advance.";

export function secretRules(settings: unknown, arn: Account["arn"]): IamRule[] {
  const refs = refsIn(settings);
  const secrets = refs.flatMap(({ fromSecretsManager: name }) => {
    if (typeof name !== "string") return [];
    // An ARN may be given with or without the six characters.
    return name.startsWith("arn:") ? [name, `${name}-??????`] : arn("secretsmanager", `secret:${name}-??????`);
  });
  const parameters = refs.flatMap(({ fromParameterStore: name }) => {
    if (typeof name !== "string") return [];
    return name.startsWith("arn:") ? name : arn("ssm", `parameter/${name.replace(/^\//, "").replace(/:.*/, "")}`);
  });
  return [
    ...reading("secretsmanager:GetSecretValue", secrets, "SecretARN"),
    ...reading("ssm:GetParameter", parameters, "PARAMETER_ARN"),
  ];
}

function reading(action: string, arns: string[], contextKey: string): IamRule[] {
  const resources = [...new Set(arns)];
  const conditions = { StringLike: { [`kms:EncryptionContext:${contextKey}`]: resources } };
  const decrypting = { actions: ["kms:Decrypt"], resources: ["*"], conditions, whyWildcard };
  return resources.length > 0 ? [{ actions: [action], resources, whyWildcard }, decrypting] : [];
}

function refsIn(value: unknown): SecretRef[] {
  if (typeof value !== "object" || value === null) return [];
  return "fromSecretsManager" in value || "fromParameterStore" in value
    ? [value as SecretRef]
    : Object.values(value).flatMap(refsIn);
}
