// Each case gives the same files and environment to the real kubectl and to us, and asks the API server who called.
import { execFile } from "node:child_process";
import { mkdirSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { parse, stringify } from "yaml";
import { endpointOf, inCluster, loadKubeconfig } from "../../infra/cluster/kubeconfig.ts";
import { loadConfig } from "../../infra/config.ts";
import { joinAndStart } from "../../infra/local/join.ts";
import { LocalStack } from "../../infra/local/stack.ts";
import { packagePath } from "../../infra/root.ts";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { runCli } from "../../infra/testing/deployed.ts";
import { OFFLINE_ENV } from "../../infra/testing/offline.ts";
import { cacheDir, kubernetesTool, motoServer } from "../../infra/toolchain/tools.mjs";
import { CONFIG_MAPS } from "../../shared/kube/resources.ts";
import { useWorld } from "../support/use-world.ts";
import { certificate, WaysIn } from "../support/ways-in.ts";

const world = useWorld(["east"], { shared: true });
const [V1, V1BETA1] = ["v1", "v1beta1"].map((version) => `client.authentication.k8s.io/${version}`);
const SECRET = "s3cr3t";
/** Each case has a HOME of its own, where the tools would otherwise be installed again. */
const TOOLS = cacheDir();
const tokens = {};
const at = {};
const pki = {};
let east;
let ways;
/** The API server by an address that is not on Go's list of loopback ones, though Linux delivers it there. */
let unlisted;

beforeAll(async () => {
  east = world.clusters.east;
  ways = new WaysIn(east);
  unlisted = { server: east.url.replace("127.0.0.1", "0.0.0.0"), "tls-server-name": "kubernetes" };
  tokens.admin = east.endpoint.authorization.replace("Bearer ", "");
  const post = (path, body) =>
    east.kube.request({ method: "POST", path: `/api/v1/namespaces/default/serviceaccounts${path}`, body });
  for (const name of ["alice", "bob"]) {
    await post("", { metadata: { name } });
    tokens[name] = (await post(`/${name}/token`, { spec: {} })).status.token;
  }
  for (const [name, issuer] of [["root"], ["team", "root"], ["front", "team"], ["carol", "root"]]) {
    pki[name] = certificate(world.dir, name, issuer);
  }
  at.front = await ways.front({ cert: pki.front.cert + pki.team.cert, key: pki.front.key, ca: pki.root.cert });
  at.plain = await ways.front(undefined, { authorization: east.endpoint.authorization });
  at.proxy = await ways.httpProxy();
  at.locked = await ways.httpProxy({ login: `me:${SECRET}@` });
  at.secure = await ways.httpProxy({ tls: { cert: east.ca, key: readFileSync(east.keyFile) } });
  at.socks = await ways.socksProxy();
  at.lost = await ways.serve(createServer((_, response) => response.writeHead(404).end("<h1>No such\nsite</h1>")));
  at.portal = await ways.serve(createServer((_, response) => response.end("<h1>Sign in</h1>")));
  at.broken = await ways.serve(createServer(({ socket }) => socket.destroy()));
});
afterEach(() => void vi.unstubAllEnvs());
afterAll(() => ways.stop());

const base64 = (text) => Buffer.from(text).toString("base64");
const viaFront = (ca = pki.root.cert) => ({ server: `https://${at.front}`, "certificate-authority-data": base64(ca) });

function config(user = { token: tokens.alice }, cluster = {}, rest = {}) {
  return {
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name: "c", cluster: { server: east.url, "certificate-authority-data": base64(east.ca), ...cluster } }],
    users: [{ name: "u", user }],
    contexts: [{ name: "x", context: { cluster: "c", user: "u" } }],
    "current-context": "x",
    ...rest,
  };
}

const credential = (status, apiVersion = V1) => JSON.stringify({ apiVersion, kind: "ExecCredential", status });
const printing = (output) => `#!/bin/sh\ncat <<'END'\n${output}\nEND\n`;
const exec = (fields = {}) => ({ exec: { apiVersion: V1, command: "./login", interactiveMode: "Never", ...fields } });
const withUser = (user, files = {}) => ({ config: config(user), ...files });
const withCluster = (cluster, files = {}) => ({ config: config(undefined, cluster), ...files });
const withPlugin = (login, fields = {}, cluster = {}) => ({ config: config(exec(fields), cluster), login });
const bobsPlugin = () => printing(credential({ token: tokens.bob }));
const asAdmin = (fields) => withUser({ token: tokens.admin, ...fields });

/** Writes a case's files into a new folder, which `@` stands for in its environment. */
function setUp({ env = {}, context = undefined, ...files }) {
  const dir = mkdtempSync(join(world.dir, "case-"));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, name)), { recursive: true });
    const isText = typeof content === "string" || Buffer.isBuffer(content);
    writeFileSync(join(dir, name), isText ? content : stringify(content, { lineWidth: 0 }), { mode: 0o700 });
  }
  const cleared = ["HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"].flatMap((name) => [name, name.toLowerCase()]);
  const variables = {
    ...Object.fromEntries(cleared.map((name) => [name, ""])),
    HOME: dir,
    OUTBOARD_CACHE_DIR: TOOLS,
    PATH: `${dir}/bin:${process.env.PATH}`,
    KUBECONFIG: "@/config",
    // Where kubectl turns when it finds no cluster.
    KUBERNETES_MASTER: `http://${at.lost}`,
    ...env,
  };
  for (const name in variables) {
    variables[name] = variables[name].replaceAll("@/", `${dir}/`);
    vi.stubEnv(name, variables[name]);
  }
  return { dir, context, env: variables, file: join(dir, "config") };
}

async function kubectlSays({ env, context }) {
  const args = ["auth", "whoami", "-o", "json", ...(context ? ["--context", context] : [])];
  const run = promisify(execFile)(kubernetesTool("kubectl"), args, { env });
  run.child.stdin.end();
  return JSON.parse((await run).stdout).status.userInfo;
}

async function whoAmI(kube) {
  const path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
  return (await kube.request({ method: "POST", path, body: {} })).status.userInfo;
}

const weSay = ({ context }) => inCluster({ context }, whoAmI);
const shortName = ({ username }) => username.replace("system:serviceaccount:default:", "");

async function refusalOf(setting) {
  const { message } = await weSay(setting).then(
    (user) => expect.unreachable(`we were let in as ${user.username}`),
    (error) => error,
  );
  for (const secret of [SECRET, ...Object.values(tokens)]) expect(message).not.toContain(secret);
  return message;
}

describe("as with kubectl", () => {
  test.each([
    ["a token", "alice", () => withUser()],
    ["a tokenFile beside the kubeconfig", "bob", () => withUser({ tokenFile: "t" }, { t: `${tokens.bob}\r\n` })],
    ["a tokenFile and a token", "bob", () => withUser({ token: tokens.alice, tokenFile: "t" }, { t: tokens.bob })],
    ["a token and a missing tokenFile", "alice", () => withUser({ token: tokens.alice, tokenFile: "t" })],
    [
      "an oidc id-token",
      "bob",
      () => {
        const settings = { "id-token": tokens.bob, "client-id": "id", "idp-issuer-url": `http://${at.lost}` };
        return withUser({ "auth-provider": { name: "oidc", config: settings } });
      },
    ],
    [
      "a client certificate in files",
      "carol",
      () => ({
        config: config({ "client-certificate": "pki/crt", "client-key": "pki/key" }, viaFront()),
        "pki/crt": pki.carol.cert,
        "pki/key": pki.carol.key,
      }),
    ],
    [
      "a client certificate in wrapped base64",
      "carol",
      () => {
        const wrapped = base64(pki.carol.cert).replace(/.{76}/g, "$&\n");
        const user = { "client-certificate-data": wrapped, "client-key-data": base64(pki.carol.key) };
        return { config: config(user, viaFront()) };
      },
    ],

    ["as", "dave", () => asAdmin({ as: "dave" })],
    [
      "as, with a uid, groups and extras",
      "jürgen 李",
      () =>
        asAdmin({
          as: "jürgen 李",
          "as-uid": "42",
          "as-groups": ["ops, night", "dev"],
          "as-user-extra": { "example.com/Scope é%": ["a", "b"], reason: ["test"] },
        }),
    ],
    [
      "as, over a plugin",
      "dave",
      () => withUser({ ...exec(), as: "dave" }, { login: printing(credential({ token: tokens.admin })) }),
    ],
    ["as, over plain HTTP", "dave", () => ({ config: config({ as: "dave" }, { server: `http://${at.plain}` }) })],

    ["a plugin beside the kubeconfig", "bob", () => withPlugin(bobsPlugin())],
    ["a plugin on the PATH", "bob", () => withUser(exec({ command: "my-login" }), { "bin/my-login": bobsPlugin() })],
    [
      "a plugin that is given another PATH",
      "bob",
      () =>
        withUser(exec({ command: "my-login", env: [{ name: "PATH", value: "/usr/bin:/bin" }] }), {
          "bin/my-login": bobsPlugin(),
        }),
    ],
    [
      "a v1beta1 plugin with null for its lists",
      "bob",
      () =>
        withPlugin(printing(credential({ token: tokens.bob }, V1BETA1)), {
          apiVersion: V1BETA1,
          interactiveMode: undefined,
          args: null,
          env: null,
        }),
    ],
    [
      "a plugin that prints YAML",
      "bob",
      () => withPlugin(printing(stringify(parse(credential({ token: tokens.bob }))))),
    ],
    [
      "a plugin whose credential has expired already",
      "bob",
      () => withPlugin(printing(credential({ token: tokens.bob, expirationTimestamp: "2020-01-01T00:00:00Z" }))),
    ],
    [
      "a plugin's client certificate",
      "carol",
      () => {
        const status = { clientCertificateData: pki.carol.cert, clientKeyData: pki.carol.key };
        return withPlugin(printing(credential(status)), {}, viaFront());
      },
    ],
    ["a token and a plugin", "alice", () => withUser({ ...exec(), token: tokens.alice }, { login: bobsPlugin() })],

    [
      "a CA beside the kubeconfig",
      "alice",
      () => withCluster({ "certificate-authority-data": "", "certificate-authority": "ca" }, { ca: east.ca }),
    ],
    ["an intermediate CA alone", "alice", () => withCluster(viaFront(pki.team.cert))],
    ["a server with a path", "alice", () => withCluster({ ...viaFront(), server: `https://${at.front}/prefix/` })],
    ["an address as tls-server-name", "alice", () => withCluster({ ...unlisted, "tls-server-name": "127.0.0.1" })],
    [
      "insecure-skip-tls-verify: yes",
      "alice",
      () => withCluster({ "certificate-authority-data": null, "insecure-skip-tls-verify": "yes" }),
    ],
    ["plain HTTP, which gets no token", "admin", () => withCluster({ server: `http://${at.plain}` })],
    ["a server with no scheme", "admin", () => withCluster({ server: at.plain, "certificate-authority-data": "" })],

    ["the default file", "alice", () => ({ ".kube/config": config(), env: { KUBECONFIG: "" } })],
    [
      "empty, missing and repeated files in KUBECONFIG",
      "alice",
      () => ({ a: "", b: "# none\n", config: config(), env: { KUBECONFIG: "@/a::@/b:@/gone:@/config:@/config:" } }),
    ],
    [
      "the first file to define a user, with nothing from the second",
      "admin",
      () => ({
        a: { users: [{ name: "u", user: { token: tokens.admin } }] },
        config: config({ token: tokens.alice, as: "dave" }),
        env: { KUBECONFIG: "@/a:@/config" },
      }),
    ],
    [
      "the first current-context, and paths relative to each entry's own file",
      "bob",
      () => ({
        a: { "current-context": "w", contexts: [{ name: "w", context: { cluster: "c", user: "v" } }] },
        "far/users": { users: [{ name: "v", user: { tokenFile: "t" } }] },
        "far/t": tokens.bob,
        config: config(),
        env: { KUBECONFIG: "@/a:@/config:@/far/users" },
      }),
    ],
    ["a named context", "alice", () => ({ config: config(undefined, {}, { "current-context": "z" }), context: "x" })],
    [
      "broken entries that are not in use",
      "alice",
      () => {
        const file = config();
        file.clusters.push({ name: "empty" }, { name: "old", cluster: { "certificate-authority": "gone" } });
        file.users.push({ name: "old", user: { tokenFile: "gone", exec: {} } }, { user: null });
        file.contexts.push({ name: "old", context: { cluster: "gone" } }, { name: "empty", context: {} });
        return { config: file };
      },
    ],
    ["unknown keys, and no kind", "alice", () => ({ config: config(undefined, { x: 1 }, { kind: undefined, y: 2 }) })],
    ["JSON", "alice", () => ({ config: JSON.stringify(config(), undefined, "\t") })],
    [
      "UTF-16 with CRLF",
      "alice",
      () => ({ config: Buffer.from(`\ufeff${stringify(config()).replaceAll("\n", "\r\n")}`, "utf16le") }),
    ],
    [
      "a repeated key, a merge and a second document",
      "bob",
      () => ({
        config: `x: &b {token: ${tokens.bob}}\n${stringify(config())}users: [{name: u, user: {<<: [*b, {token: old}]}}]\n---\nusers: 1\n`,
      }),
    ],
  ])("%s: we are %s", async (_, name, files) => {
    const setting = setUp(files());
    const [theirs, ours] = await Promise.all([kubectlSays(setting), weSay(setting)]);
    expect(ours).toEqual(theirs);
    expect(shortName(ours)).toBe(name);
  });

  test.each([
    ["the file that tokenFile names does not exist", () => withUser({ tokenFile: SECRET })],
    ["the file that tokenFile names is empty", () => withUser({ tokenFile: "t" }, { t: "\n" })],
    ["token holds a line break", () => withUser({ token: `${SECRET}\nmore` })],
    ["token must be a string", () => withUser({ token: [SECRET] })],
    ['User "system:anonymous"', () => withUser({ username: "me", password: SECRET })],
    ["both a token and a user name", () => withUser({ token: tokens.alice, username: "me", password: SECRET })],
    ["does not act anonymously", () => withUser({ tokenfile: "t" }, { t: tokens.bob })],
    ["names no user", () => ({ config: config({}, {}, { contexts: [{ name: "x", context: { cluster: "c" } }] }) })],
    ['names the user "u", which is not defined', () => ({ config: config({}, {}, { users: null }) })],
    ['names the cluster "c", which is not defined', () => ({ config: config(undefined, {}, { clusters: [] }) })],
    ["is defined twice", () => ({ config: config({}, {}, { users: [...config().users, ...config().users] }) })],
    ["has no key", () => withUser({ "client-certificate-data": base64(pki.carol.cert) })],
    [
      "not a PEM pair",
      () => withUser({ "client-certificate-data": base64(pki.carol.cert), "client-key-data": base64(pki.root.key) }),
    ],
    ['auth-provider "gcp"', () => withUser({ "auth-provider": { name: "gcp", config: { "access-token": SECRET } } })],
    [
      "Outboard does not refresh it",
      () => {
        const settings = { "id-token": `e30.${base64('{"exp":1}')}.${SECRET}`, "client-id": "id" };
        const issuer = { "idp-issuer-url": `http://${at.lost}` };
        return withUser({ "auth-provider": { name: "oidc", config: { ...settings, ...issuer } } });
      },
    ],

    ["cannot impersonate", () => withUser({ token: tokens.alice, as: "dave" })],
    ["without as", () => asAdmin({ "as-groups": ["ops"] })],
    ["impersonates holds a line break", () => asAdmin({ as: "dave\r\nImpersonate-Group: system:masters" })],

    ["was not found\nbrew install it", () => withUser(exec({ command: "no-such", installHint: "brew install it" }))],
    ["failed with exit code 3", () => withPlugin(`${bobsPlugin()}exit 3\n`, { args: [SECRET] })],
    ["no usable ExecCredential: must be a mapping", () => withPlugin(printing(SECRET))],
    ["no token and no client certificate", () => withPlugin(printing(credential({})))],
    ["as in the kubeconfig", () => withPlugin(printing(credential({ token: tokens.bob }, V1BETA1)))],
    ["exec.apiVersion must be", () => withPlugin(bobsPlugin(), { apiVersion: `${V1}alpha1` })],
    ["exec.interactiveMode is missing", () => withPlugin(bobsPlugin(), { interactiveMode: undefined })],
    ["standard input is not a terminal", () => withPlugin(bobsPlugin(), { interactiveMode: "Always" })],
    ["exec.args[1] must be a string", () => withPlugin(bobsPlugin(), { args: ["--port", 8000] })],

    ["self-signed certificate", () => withCluster({ "certificate-authority-data": base64(pki.root.cert) })],
    ["does not match certificate", () => withCluster({ "tls-server-name": "elsewhere" })],
    ["certificate-authority-data is not base64", () => withCluster({ "certificate-authority-data": "DATA+OMITTED!" })],
    ["not a PEM certificate", () => withCluster({ "certificate-authority-data": "DATA+OMITTED" })],
    ["both certificate-authority and", () => withCluster({ "certificate-authority": "ca" }, { ca: east.ca })],
    ["and insecure-skip-tls-verify", () => withCluster({ "insecure-skip-tls-verify": true })],
    ["server is missing", () => withCluster({ server: "" })],
    ["proxy-url must be", () => withCluster({ "proxy-url": `ftp://me:${SECRET}@${at.proxy}` })],
    ["(407)", () => withCluster({ "proxy-url": `http://me:${SECRET}@${at.locked}` })],
    ["through the proxy 127.0.0.1:", () => withCluster({ "proxy-url": `http://me:${SECRET}@${at.broken}` })],
    [
      "IP: 0.0.0.0 is not in the cert's list",
      () => withCluster({ server: unlisted.server, "proxy-url": `socks5://${at.socks}` }),
    ],

    ["no file in KUBECONFIG exists", () => ({ ".kube/config": config() })],
    ["no current context; its contexts are: x", () => ({ config: config(undefined, {}, { "current-context": "" }) })],
    ['no context "y"', () => ({ config: config(), context: "y" })],
    [
      "line 1: is not valid YAML",
      () => ({ a: `token: |${SECRET}\n`, config: config(), env: { KUBECONFIG: "@/config:@/a" } }),
    ],
    [
      "with its aliases expanded",
      () => {
        const levels = Array.from({ length: 12 }, (_, i) => `x${i + 1}: &a${i + 1} [${Array(9).fill(`*a${i}`)}]\n`);
        return { config: `x0: &a0 []\n${levels.join("")}${stringify(config())}` };
      },
    ],
  ])("a refusal says: %j", async (cause, files) => {
    const setting = setUp(files());
    const [, message] = await Promise.all([expect(kubectlSays(setting)).rejects.toThrow(), refusalOf(setting)]);
    expect(message).toContain(cause);
  });

  const proxied = (env, cluster = unlisted) => withCluster(cluster, { env });
  test.each([
    ["an http:// proxy-url", 1, () => withCluster({ "proxy-url": `http://${at.proxy}` })],
    ["a proxy-url with a password", 1, () => withCluster({ "proxy-url": `http://me:${SECRET}%40@${at.locked}` })],
    ["an https:// proxy-url", 1, () => withCluster({ "proxy-url": `https://${at.secure}` })],
    ["a socks5:// proxy-url", 1, () => withCluster({ "proxy-url": `socks5://${at.socks}` })],
    [
      "proxy-url against the environment",
      1,
      () => proxied({ HTTPS_PROXY: at.broken, NO_PROXY: "*" }, { ...unlisted, "proxy-url": `http://${at.proxy}` }),
    ],
    ["HTTPS_PROXY before https_proxy", 1, () => proxied({ HTTPS_PROXY: `http://${at.proxy}`, https_proxy: at.broken })],
    ["https_proxy with no scheme", 1, () => proxied({ https_proxy: at.proxy })],
    ["HTTP_PROXY and an https:// server", 0, () => proxied({ HTTP_PROXY: at.proxy })],
    ["HTTPS_PROXY and loopback", 0, () => proxied({ HTTPS_PROXY: at.proxy }, {})],
    ["a CIDR in NO_PROXY", 0, () => proxied({ HTTPS_PROXY: at.proxy, NO_PROXY: "example.com, 0.0.0.0/8" })],
    ["its port in no_proxy", 0, () => proxied({ HTTPS_PROXY: at.proxy, no_proxy: new URL(unlisted.server).host })],
    ["another port in NO_PROXY", 1, () => proxied({ HTTPS_PROXY: at.proxy, NO_PROXY: "0.0.0.0:1" })],
  ])("%s: tunnels: %i", async (_, count, files) => {
    const setting = setUp(files());
    const seen = [];
    for (const ask of [kubectlSays, weSay]) {
      ways.tunnels = [];
      seen.push({ name: shortName(await ask(setting)), tunnels: ways.tunnels });
    }
    expect(seen[1]).toEqual(seen[0]);
    expect(seen[1]).toMatchObject({ name: "alice", tunnels: { length: count } });
  });

  test.each([true, false])("a plugin gets the same input, with provideClusterInfo: %s", async (provideClusterInfo) => {
    const record = `#!/bin/sh\nprintf '{"info": %s, "rest": "%s"}' "$KUBERNETES_EXEC_INFO" "$#:$1:$MINE:$THEIRS:$PWD" | tr -d '\\n' >> "$HOME/input"\necho >> "$HOME/input"`;
    const fields = { provideClusterInfo, args: ["a b", ""], env: [{ name: "MINE", value: "new" }] };
    const cluster = {
      "tls-server-name": "kubernetes",
      "proxy-url": `http://${at.proxy}`,
      "disable-compression": true,
      extensions: [{ name: "client.authentication.k8s.io/exec", extension: { audience: "east", tries: 2 } }],
    };
    const env = { MINE: "old", THEIRS: "kept" };
    const setting = setUp({ ...withPlugin(`${record}\n${bobsPlugin()}`, fields, cluster), env });
    await kubectlSays(setting);
    await weSay(setting);
    const [theirs, ours] = linesOf(setting, "input").map((line) => JSON.parse(line));
    expect(ours).toEqual(theirs);
    expect(ours.rest).toBe(`2:a b:new:kept:${process.cwd()}`);
    expect(ours.info.spec.cluster?.config).toEqual(provideClusterInfo ? { audience: "east", tries: 2 } : undefined);
  });
});

const linesOf = ({ dir }, name) => readFileSync(join(dir, name), "utf8").trim().split("\n");

/** A plugin that prints the file `answer`, and counts its runs. */
function countingPlugin(status, cluster = {}) {
  const login = '#!/bin/sh\necho run >> "$HOME/runs"\ncat "$HOME/answer"\n';
  const setting = setUp({ ...withPlugin(login, {}, cluster), answer: credential(status) });
  const answer = (next) => writeFileSync(join(setting.dir, "answer"), credential(next));
  return { ...setting, answer, runs: () => linesOf(setting, "runs").length };
}

describe("a plugin's credential", () => {
  const after = (seconds) => new Date(Date.now() + seconds * 1000).toISOString();

  test.each([
    ["no expiry", 1, () => undefined],
    ["an hour left", 1, () => after(3600)],
    ["moments left", 2, () => after(5)],
  ])("with %s: runs in two commands: %i", async (_, runs, expiry) => {
    const plugin = countingPlugin({ token: tokens.bob, expirationTimestamp: expiry() });
    await Promise.all([weSay(plugin), weSay(plugin)]);
    await weSay(plugin);
    expect(plugin.runs()).toBe(runs);
  });

  test("is replaced once, when it is refused in the middle of a command", async () => {
    const plugin = countingPlugin({ token: "revoked" });
    const users = await inCluster({}, (kube) => {
      plugin.answer({ token: tokens.bob });
      return Promise.all([whoAmI(kube), whoAmI(kube), whoAmI(kube)]);
    });
    expect([users.map(shortName), plugin.runs()]).toEqual([["bob", "bob", "bob"], 2]);
  });

  test("that is refused again gives the server's answer", async () => {
    const plugin = countingPlugin({ token: SECRET });
    expect([await refusalOf(plugin), plugin.runs()]).toEqual([expect.stringContaining("401 Unauthorized"), 2]);
  });

  test("is not read without end", async () => {
    expect(await refusalOf(setUp(withPlugin("#!/bin/sh\nexec yes 2>/dev/null\n")))).toContain("printed more than 1 MB");
  });
});

test("a tokenFile is read anew, and token-file is taken for it", async () => {
  const { dir } = setUp(withUser({ "token-file": "t" }, { t: "first" }));
  const kubeconfig = loadKubeconfig({});
  expect((await endpointOf(kubeconfig)).authorization).toBe("Bearer first");
  writeFileSync(join(dir, "t"), "second");
  expect((await endpointOf(kubeconfig)).authorization).toBe("Bearer second");
});

describe("init", () => {
  const KUBEADM = { namespace: "kube-system", name: "kubeadm-config" };
  const UNKNOWN =
    "outboard: x: so its pod range is unknown; put that right and run init --force, or add podCidrs by hand";
  const NONE = "outboard: x: found no pod range; add podCidrs.clusterCidrs if Outboard should allocate them";
  const throughRecorder = () => ({ config: config({ token: tokens.admin }, { server: east.proxy.url }) });

  async function init(files, ...args) {
    const { dir, env } = setUp(files);
    const { code, stderr } = await runCli(["init", ...args], { env, cwd: dir });
    const file = join(dir, "outboard.yaml");
    return { code, lines: stderr.trim().split("\n"), entry: loadConfig(file).clusters[0] };
  }

  async function withKubeadm(ClusterConfiguration) {
    await east.kube.create(CONFIG_MAPS, { metadata: KUBEADM, data: { ClusterConfiguration } });
    onTestFinished(() => east.kube.delete(CONFIG_MAPS, KUBEADM));
  }

  function withFault(fault) {
    east.proxy.fault = fault;
    onTestFinished(() => {
      east.proxy.fault = undefined;
    });
  }

  test("says that it could not read a cluster, and why", async () => {
    const cases = {
      forbidden: [config({ token: tokens.admin, as: "dave" }), /403 pods is forbidden: User "dave"/],
      expired: [config({ token: SECRET }), /401 Unauthorized; the kubeconfig's credential was refused/],
      lost: [config({}, { server: `http://${at.lost}` }), /404 <h1>No such site<.h1>; that is not the API server's/],
      portal: [config({}, { server: `http://${at.portal}` }), /the answer is not JSON/],
      unreachable: [config({}, { server: `http://${at.broken}` }), /other side closed/],
      plugin: [config(exec()), /its credential plugin .* failed with exit code 1/],
    };
    const names = Object.keys(cases);
    const merged = {
      clusters: names.map((name) => ({ ...cases[name][0].clusters[0], name })),
      users: names.map((name) => ({ ...cases[name][0].users[0], name })),
      contexts: names.map((name) => ({ name, context: { cluster: name, user: name } })),
    };
    const login = "#!/bin/sh\necho 'Your session has ended.' >&2\nexit 1\n";
    const { code, lines, entry } = await init({ config: merged, login }, "--context", ...names);
    expect(lines).toEqual(
      names.flatMap((name) => [
        ...(name === "plugin" ? ["Your session has ended."] : []),
        expect.stringMatching(`^outboard: ${name}: could not read the cluster: .*${cases[name][1].source}`),
        UNKNOWN.replace("x:", `${name}:`),
      ]),
    );
    expect([code, entry.name, entry.podCidrs]).toEqual([0, "forbidden", undefined]);
  });

  test("finds no range only on the API server's own word", async () => {
    withFault(({ path }) => (path.endsWith("servicecidrs") ? kubeStatus(404, "NotFound") : undefined));
    expect((await init(throughRecorder())).lines).toEqual([NONE]);
  });

  test("names the place that it could not read, and keeps what it found elsewhere", async () => {
    await withKubeadm("networking: {podSubnet: 10.244.0.0/16}");
    withFault(({ path }) => (path.endsWith("nodes") ? kubeStatus(403, "Forbidden") : undefined));
    const { lines, entry } = await init(throughRecorder());
    expect(lines).toEqual([
      expect.stringMatching(/could not read its Nodes: .* 403/),
      expect.stringContaining("check"),
    ]);
    expect(entry.podCidrs.clusterCidrs).toEqual(["10.244.0.0/16"]);
  });

  test("refuses a ConfigMap beyond the limits", async () => {
    await withKubeadm("[".repeat(100_000));
    expect((await init(throughRecorder())).lines).toEqual([
      "outboard: x: could not read the ConfigMap kubeadm-config: line 1: nesting exceeded maxDepth (64)",
      UNKNOWN,
    ]);
  });

  test("trusts the machine's certificate store where the kubeconfig has no CA, as kubectl does", async () => {
    const files = {
      config: config({ token: tokens.admin }, { "certificate-authority-data": undefined }),
      store: east.ca,
      env: { SSL_CERT_FILE: "@/store" },
    };
    expect([shortName(await kubectlSays(setUp(files))), (await init(files)).lines]).toEqual(["admin", [NONE]]);
  });

  test("lets a plugin prompt on a terminal", async () => {
    const login = `#!/bin/sh
echo "$KUBERNETES_EXEC_INFO" > "$HOME/info"
printf 'Token: ' >&2
read token
echo '${credential({ token: "TOKEN" })}' | sed "s/TOKEN/$token/"
`;
    const { dir, env } = setUp(withPlugin(login, { interactiveMode: "IfAvailable" }));
    // Python has a pseudo-terminal in its library, and moto's environment has Python.
    const python = motoServer().replace(/moto_server$/, "python");
    const args = [
      "-c",
      "import pty, sys; pty.spawn(sys.argv[1:])",
      process.execPath,
      packagePath("cli/main.ts"),
      "init",
    ];
    const run = promisify(execFile)(python, args, { cwd: dir, env: { ...OFFLINE_ENV, ...env } });
    run.child.stdout.once("data", () => run.child.stdin.write(`${tokens.admin}\n`));
    expect((await run).stdout).toMatch(/^Token: .*found no pod range/s);
    expect(JSON.parse(linesOf({ dir }, "info")[0]).spec).toEqual({ interactive: true });
  });
});

describe("the functions of outboard local", () => {
  async function start(kubeconfig, install) {
    const settings = loadConfig(world.configure({ clusters: [{ name: "east", kubeconfig }] }));
    const stack = await LocalStack.create({
      config: settings,
      region: OFFLINE_ENV.AWS_REGION,
      dynamoDbUrl: world.dynamoDb.url,
      ec2Url: OFFLINE_ENV.AWS_ENDPOINT_URL_EC2,
      log() {},
    });
    const stop = new AbortController();
    onTestFinished(() => {
      stop.abort();
      return stack.stop();
    });
    const reports = [];
    east.proxy.calls = [];
    await joinAndStart(stack, settings, { install, signal: stop.signal, report: (_, each) => reports.push(each) });
    return {
      reports,
      stored: () => JSON.parse(stack.parameters.get("/outboard/outboard/identities/clusters/east")).proof,
    };
  }

  test.each([
    ["act as whom the operator impersonates", false, "dave"],
    ["act as the ServiceAccount alone with --install", true, undefined],
  ])("%s, through the operator's proxy", async (_, install, impersonated) => {
    const user = { token: tokens.admin, as: "dave", "as-groups": ["system:masters"] };
    const { file } = setUp({ config: config(user, { "proxy-url": `http://${at.proxy}` }) });
    // Only the functions are given the recorder's address.
    const recorder = new URL(east.proxy.url);
    ways.tunnels = [];
    await start(file, install);
    await expect.poll(() => east.proxy.calls.some(({ status }) => status === 200)).toBe(true);
    expect(ways.tunnels).toContain(recorder.host);
    for (const { headers } of east.proxy.calls) {
      expect(headers["impersonate-user"]).toBe(impersonated);
      expect(headers.authorization === east.endpoint.authorization).toBe(!install);
    }
  });

  test("get a new credential when the plugin's is revoked, and a plugin that fails is reported", async () => {
    const plugin = countingPlugin({ token: tokens.admin }, { server: east.proxy.url });
    const { reports, stored } = await start(plugin.file, false);
    plugin.answer({});
    east.proxy.fault = ({ headers }) =>
      headers.authorization === east.endpoint.authorization ? kubeStatus(401, "Unauthorized") : undefined;
    onTestFinished(() => {
      east.proxy.fault = undefined;
    });
    await expect.poll(() => reports.at(-1).reason).toContain("no token and no client certificate");
    expect(stored().authorization).toBe(east.endpoint.authorization);
    plugin.answer({ token: tokens.bob });
    await expect.poll(() => reports.map(({ state }) => state)).toEqual(["connected", "refused", "connected"]);
    expect(stored().authorization).toBe(`Bearer ${tokens.bob}`);
  });
});
