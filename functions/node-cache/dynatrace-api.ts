// The two calls to a Dynatrace environment.
import { rootCertificates } from "node:tls";
import { Agent, type Dispatcher, ProxyAgent, request } from "undici";
import { getOrCreate } from "../../shared/collections.ts";
import { digest } from "../../shared/sdk.ts";

const LEAD_MS = 10 * 60_000;
const MAX_ANSWER_BYTES = 64 * 1024 * 1024;

export interface Access {
  apiUrl: string;
  token: string;
  skipCertCheck: boolean;
  ca: string | undefined;
  proxy: string | undefined;
}

export interface Host {
  entityId?: string;
  ipAddresses?: string[];
  networkZoneId?: string;
}

/** The address of the platform (`<id>.apps.…`) does not serve this API. That of its environment does. */
export function baseUrl(apiUrl: string | undefined): string {
  const url = URL.parse(apiUrl ?? "");
  if (!url || !/^https?:$/.test(url.protocol)) throw new Error("spec.apiUrl is not an http:// or https:// URL");
  const [, prefix, suffix] = /^(.+?)\.apps\.(.+)$/.exec(url.host) ?? [];
  if (!prefix) return url.origin + url.pathname.replace(/\/+$/, "");
  return `${url.protocol}//${prefix}${prefix.includes(".") ? "" : ".live"}.${suffix}/api`;
}

/** The last host of the network zone that lists the IP. */
export function entityOf(hosts: readonly Host[], ip: string, networkZone: string | undefined): string | undefined {
  const inZone = ({ networkZoneId }: Host) => (networkZoneId || "default") === (networkZone || "default");
  return hosts.findLast((host) => inZone(host) && host.ipAddresses?.includes(ip))?.entityId;
}

/** Undefined if the environment does not serve the list, which says nothing about any host. */
export async function listHosts(access: Access, signal: AbortSignal): Promise<Host[] | undefined> {
  const path = "/v1/entity/infrastructure/hosts?includeDetails=false&pageSize=4000&relativeTime=30mins";
  const text = await call(access, path, undefined, signal);
  if (text === undefined) return undefined;
  const hosts = parse(text);
  if (!Array.isArray(hosts)) throw new Error("Dynatrace's answer is not a list of hosts");
  return hosts;
}

/** False if Dynatrace no longer knows the host. */
export async function markForTermination(access: Access, entityId: string, seen: number, signal: AbortSignal) {
  const event = {
    eventType: "MARKED_FOR_TERMINATION",
    start: seen - LEAD_MS,
    end: seen - LEAD_MS,
    source: "Dynatrace Operator",
    description: "Kubernetes node cordoned. Node might be drained or terminated.",
    attachRules: { entityIds: [entityId] },
  };
  return (await call(access, "/v1/events", event, signal)) !== undefined;
}

/** Undefined for a 404. */
async function call(access: Access, path: string, body: object | undefined, signal: AbortSignal) {
  const method = body ? "POST" : "GET";
  const answer = await request(access.apiUrl + path, {
    method,
    headers: {
      authorization: `Api-Token ${access.token}`,
      accept: "application/json",
      ...(body && { "content-type": "application/json" }),
    },
    body: body ? JSON.stringify(body) : null,
    dispatcher: dispatcherFor(access),
    signal,
  });
  const text = await answer.body.text();
  if (answer.statusCode === 200 || answer.statusCode === 201) return text;
  if (answer.statusCode === 404) return undefined;
  const { error } = (parse(text) ?? {}) as { error?: { message?: unknown } };
  const detail = String(error?.message ?? "")
    .replaceAll(access.token, "<token>")
    .slice(0, 200);
  throw new Error(`${method} ${path.split("?")[0]}: Dynatrace answered ${answer.statusCode} ${detail}`.trim());
}

const dispatchers = new Map<string, Dispatcher>();

function dispatcherFor({ skipCertCheck, ca, proxy }: Access): Dispatcher {
  return getOrCreate(dispatchers, digest([skipCertCheck, ca, proxy]), () => {
    const tls = { rejectUnauthorized: !skipCertCheck, ca: ca ? [...rootCertificates, ca] : undefined, timeout: 3000 };
    const limits = { maxResponseSize: MAX_ANSWER_BYTES };
    if (!proxy) return new Agent({ ...limits, connect: tls });
    // The parser's own error would quote the proxy's password.
    if (!URL.canParse(proxy)) throw new Error("the DynaKube's proxy is not a URL");
    return new ProxyAgent({ ...limits, uri: proxy, requestTls: tls, proxyTls: tls });
  });
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
