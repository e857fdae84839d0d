import { fromTemporaryCredentials } from "@aws-sdk/credential-providers";
import { sessionNameOf } from "../names.ts";
import { type AwsOptions, withDeadlines } from "./client.ts";

/** Credentials of a role. With a session `Policy`, they have only the rights that both the role and that policy give. */
export function assuming(RoleArn: string, Policy?: string, options?: AwsOptions) {
  return fromTemporaryCredentials({
    params: { RoleArn, RoleSessionName: sessionNameOf(process.env.OUTBOARD_IDENTITY), Policy },
    masterCredentials: options?.credentials,
    clientConfig: withDeadlines(options),
  });
}
