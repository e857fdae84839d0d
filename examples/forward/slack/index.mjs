// Lambda's runtime provides this package.
import { GetSecretValueCommand, SecretsManagerClient } from "@aws-sdk/client-secrets-manager";
import { messageOf } from "./message.mjs";

const secrets = new SecretsManagerClient();

/** @param {{ detail: import("outboard-k8s/forward").EventDetail }} event */
export async function handler({ detail }) {
  const { SecretString: url = "" } = await secrets.send(
    new GetSecretValueCommand({ SecretId: process.env.WEBHOOK_SECRET }),
  );
  const headers = { "content-type": "application/json" };
  const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(messageOf(detail)) });
  // Lambda tries twice more after a throw.
  if (!response.ok) throw new Error(`Slack answered ${response.status}`);
}
