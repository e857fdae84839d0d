import { AssumeRoleCommand, STSClient } from "@aws-sdk/client-sts";
import { sessionNameOf } from "../names.ts";
import { measured, withDeadlines } from "./client.ts";

/** A credential provider. An SDK client keeps what it gives, and asks again shortly before that expires. */
export function assuming(RoleArn: string) {
  const sts = measured(new STSClient(withDeadlines()), "STS");
  const RoleSessionName = sessionNameOf(process.env.OUTBOARD_IDENTITY);
  return async () => {
    const { Credentials } = await sts.send(new AssumeRoleCommand({ RoleArn, RoleSessionName }));
    const { AccessKeyId, SecretAccessKey, SessionToken, Expiration } = Credentials ?? {};
    if (!AccessKeyId || !SecretAccessKey) throw new Error(`STS gave no credentials for ${RoleArn}`);
    return {
      accessKeyId: AccessKeyId,
      secretAccessKey: SecretAccessKey,
      sessionToken: SessionToken,
      expiration: Expiration,
    };
  };
}
