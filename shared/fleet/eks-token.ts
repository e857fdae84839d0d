import { STSClient } from "@aws-sdk/client-sts";
import { SignatureV4 } from "@smithy/signature-v4";
import type { EksAccess } from "./credentials.ts";

/** An EKS bearer token: a presigned `GetCallerIdentity` URL, which the cluster calls. It lasts 15 minutes. */
export async function eksToken({ cluster, region }: EksAccess): Promise<string> {
  const hostname = `sts.${region}.amazonaws.com${region.startsWith("cn-") ? ".cn" : ""}`;
  const { sha256, credentials } = new STSClient({ region }).config;
  const { query } = await new SignatureV4({ service: "sts", region, credentials, sha256 }).presign(
    {
      method: "GET",
      protocol: "https:",
      hostname,
      path: "/",
      query: { Action: "GetCallerIdentity", Version: "2011-06-15" },
      headers: { host: hostname, "x-k8s-aws-id": cluster },
    },
    { expiresIn: 60 },
  );
  const url = `https://${hostname}/?${new URLSearchParams(query as Record<string, string>)}`;
  return `k8s-aws-v1.${Buffer.from(url).toString("base64url")}`;
}
