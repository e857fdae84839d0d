import { json, refusal, type Service, unmodelled } from "./call.ts";

/** Secrets Manager, in memory only. A secret that has no value yet maps to undefined. */
export function secretsService(secrets: Map<string, string | undefined>): Service {
  return (call) => {
    const Name = String(call.input.SecretId);
    const missing = refusal(call, "ResourceNotFoundException", "Secrets Manager can't find the specified secret.");
    if (call.operation === "GetSecretValue") {
      return secrets.get(Name) === undefined ? missing : json({ Name, SecretString: secrets.get(Name) });
    }
    if (call.operation === "DescribeSecret") return secrets.has(Name) ? json({ Name }) : missing;
    if (call.operation !== "PutSecretValue") return unmodelled(call);
    if (!secrets.has(Name)) return missing;
    secrets.set(Name, String(call.input.SecretString));
    return json({ Name });
  };
}
