// Holds AWS clients that a controller has made for itself to its gate. They may come from any copy of the SDK, so
// their requests are recognised by their signature, just before they are sent.
import { AsyncLocalStorage } from "node:async_hooks";
import { ClientRequest } from "node:http";
import http2 from "node:http2";
import { syncBuiltinESMExports } from "node:module";

/** Throws to keep a call that is no read from being sent. */
export type WriteCheck = (action: string) => void;

const READS = /^(Describe|Get|List|Head|Query|Scan|BatchGet|TransactGet|Lookup|Search|Filter|AssumeRole)/;
const isOwn = new AsyncLocalStorage<true>();

export const isRead = (operation: string) => READS.test(operation);

/** For Outboard's own clients, which make their own checks. */
export const unchecked = <T>(run: () => T): T => isOwn.run(true, run);

interface Outgoing {
  method: string;
  path: string;
  header(name: string): unknown;
  body?: unknown;
}

/** The service and operation of a signed request that may change something. */
export function writeIn({ method, path, header, body }: Outgoing): string | undefined {
  const [, service] = /^AWS4-\S+ Credential=\S*\/([^/]+)\/aws4_request/.exec(String(header("authorization"))) ?? [];
  if (!service) return undefined;
  const form = String(header("content-type")).includes("urlencoded") ? String(body) : path.split("?")[1];
  const operation =
    /\.(\w+)$/.exec(String(header("x-amz-target")))?.[1] ??
    /\/service\/\w+\/operation\/(\w+)$/.exec(path)?.[1] ??
    new URLSearchParams(form).get("Action");
  if (operation ? isRead(operation) : method === "GET" || method === "HEAD") return undefined;
  return `${service} ${operation ?? method}`;
}

export function guardOwnClients(checkWrite: WriteCheck): void {
  const check = (request: Outgoing) => {
    const action = !isOwn.getStore() && writeIn(request);
    if (action) checkWrite(action);
  };
  guardHttp(check);
  guardHttp2(check);
  const { fetch } = globalThis;
  globalThis.fetch = async (input, init) => {
    const request = new Request(input, init);
    const header = (name: string) => request.headers.get(name);
    if (header("authorization")?.startsWith("AWS4-")) {
      const { pathname, search } = new URL(request.url);
      check({ method: request.method, path: pathname + search, header, body: await request.clone().text() });
    }
    return fetch(request);
  };
}

/** Some protocols name the operation only in the body, so the check waits for its first part. */
function guardHttp(check: (request: Outgoing) => void): void {
  const checked = new WeakSet<ClientRequest>();
  for (const name of ["write", "end"] as const) {
    const original = ClientRequest.prototype[name];
    Reflect.set(ClientRequest.prototype, name, function (this: ClientRequest, ...args: unknown[]) {
      try {
        const body = args[0] instanceof Uint8Array ? Buffer.from(args[0].subarray(0, 4096)) : args[0];
        if (!checked.has(this))
          check({ method: this.method, path: this.path, header: (each) => this.getHeader(each), body });
        checked.add(this);
        return Reflect.apply(original, this, args);
      } catch (error) {
        return this.destroy(error as Error);
      }
    });
  }
}

function guardHttp2(check: (request: Outgoing) => void): void {
  const { connect } = http2;
  Reflect.set(http2, "connect", (...args: unknown[]) => {
    const session: http2.ClientHttp2Session = Reflect.apply(connect, http2, args);
    const request = session.request.bind(session);
    session.request = (headers = {}, options) => {
      const header = (name: string) => Reflect.get(headers, name);
      check({ method: header(":method") ?? "GET", path: header(":path") ?? "/", header });
      return request(headers, options);
    };
    return session;
  });
  syncBuiltinESMExports();
}
