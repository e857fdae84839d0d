// Where a call goes that the local stack does not answer itself. Only `--aws` opens the way to a real account.
import { STSClient } from "@aws-sdk/client-sts";
import { SignatureV4 } from "@smithy/signature-v4";
import { getOrCreate } from "../../shared/collections.ts";
import { type Call, type Reply, refusal } from "./call.ts";
import { proxyTo } from "./gateway.ts";

const AWS_HOST = /\.(amazonaws\.(com|com\.cn|eu)|api\.aws|on\.aws)$/;

export interface OutsideOptions {
  /** An emulator, for calls that name no endpoint of their own. */
  ec2Url?: string | undefined;
  /** The operator's account. With it, calls are signed with the operator's credentials. */
  account?: string | undefined;
}

export class Outside {
  readonly #options: OutsideOptions;
  readonly #proxies = new Map<string, ReturnType<typeof proxyTo>>();
  #sts: STSClient | undefined;

  constructor(options: OutsideOptions) {
    this.#options = options;
  }

  get isOpen(): boolean {
    return Boolean(this.#options.ec2Url ?? this.#options.account);
  }

  /** `isOurKey` says that the call is signed with made-up credentials of the local stack. */
  async send(call: Call, isOurKey: boolean): Promise<Reply> {
    const { ec2Url, account } = this.#options;
    const url = new URL(call.origin ?? ec2Url ?? `https://${call.service}.${call.region}.amazonaws.com`);
    if (AWS_HOST.test(url.hostname) && !account) {
      const advice = "start it with --aws to use your account, or set AWS_ENDPOINT_URL to an emulator";
      return refusal(
        call,
        "AccessDenied",
        `outboard local sends ${call.service} calls to no real account; ${advice}`,
        403,
      );
    }
    const forward = getOrCreate(this.#proxies, url.origin, () => proxyTo(url.origin));
    return forward(account && isOurKey ? await this.#signed(call, url) : call);
  }

  async close(): Promise<void> {
    await Promise.all([...this.#proxies.values()].map((proxy) => proxy.close()));
  }

  async #signed(call: Call, { protocol, hostname, host }: URL): Promise<Call> {
    const { service, region, method, bytes, body } = call;
    this.#sts ??= new STSClient({ region });
    const { sha256, credentials } = this.#sts.config;
    const [path = "/", search] = call.path.split("?");
    const params = new URLSearchParams(search);
    const query = Object.fromEntries([...params.keys()].map((name) => [name, params.getAll(name)]));
    const { "x-amz-security-token": _, ...headers } = call.headers;
    const signer = new SignatureV4({ service, region, credentials, sha256, uriEscapePath: service !== "s3" });
    const signed = await signer.sign({
      method,
      protocol,
      hostname,
      path,
      query,
      headers: { ...headers, host },
      body: bytes ?? body,
    });
    return { ...call, headers: signed.headers };
  }
}
