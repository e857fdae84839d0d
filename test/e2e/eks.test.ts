// EKS cannot run here. Its token review is played by the proxy, which checks the signature as STS would.
import { createHash, createHmac } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { parse } from "yaml";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { runCli } from "../../infra/testing/deployed.ts";
import { Credentials } from "../../shared/fleet/credentials.ts";
import { startAccount } from "../support/account.ts";
import { join } from "../support/ipam.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east"], { shared: true });
const CLUSTER = { name: "east", eks: "prod", podCidrs: { clusterCidrs: "10.0.0.0/16" } };
let [deployed, account, east] = [];

/** The role that signed the token, if the signature holds. */
function signerFor(cluster, authorization) {
  const url = URL.parse(Buffer.from(authorization.replace("Bearer k8s-aws-v1.", ""), "base64url").toString());
  if (url?.host !== "sts.us-east-1.amazonaws.com" || url.searchParams.get("Action") !== "GetCallerIdentity") return;
  const { "X-Amz-Signature": signature, ...query } = Object.fromEntries(url.searchParams);
  const sha = (text) => createHash("sha256").update(text).digest("hex");
  const pairs = Object.keys(query)
    .sort()
    .map((key) => `${key}=${encodeURIComponent(query[key])}`);
  const request = [
    "GET",
    "/",
    pairs.join("&"),
    `host:${url.host}\nx-k8s-aws-id:${cluster}\n`,
    "host;x-k8s-aws-id",
    sha(""),
  ];
  const scope = query["X-Amz-Credential"].split("/").slice(1);
  const toSign = ["AWS4-HMAC-SHA256", query["X-Amz-Date"], scope.join("/"), sha(request.join("\n"))].join("\n");
  const signed = [...scope, toSign].reduce(
    (key, part) => createHmac("sha256", key).update(part).digest(),
    "AWS4session-secret",
  );
  const isValid = signed.toString("hex") === signature && query["X-Amz-Security-Token"].startsWith("session/token+");
  return isValid ? query["X-Amz-Security-Token"].replace("session/token+", "") : undefined;
}

const roleOf = (name) => deployed.stack.functions.get(name).spec.role;
const outboard = (...args) => account.cli(...args, "--config", deployed.file);
const groups = () => [...account.accessEntries.values()].map(({ kubernetesGroups }) => kubernetesGroups.join()).sort();

beforeAll(async () => {
  ({ east } = world.clusters);
  // Each function's session token names its role, as STS would when EKS asks who has signed.
  const beforeStart = ({ functions }) => {
    for (const { spec } of functions.values())
      Object.assign(spec.environment, {
        AWS_SECRET_ACCESS_KEY: "session-secret",
        AWS_SESSION_TOKEN: `session/token+${spec.role}`,
      });
  };
  deployed = await world.deploy({ clusters: [CLUSTER] }, { connect: false, beforeStart });
  account = await startAccount(deployed);
  account.eks.endpoint = east.url;
  account.policy = JSON.parse((await outboard("policy")).stdout).Statement;
  east.proxy.fault = ({ headers }) => {
    const entry = account.accessEntries.get(signerFor("prod", headers.authorization ?? ""));
    if (!entry || entry.isForAnEarlierRole) return kubeStatus(401, "Unauthorized");
    const as = { "impersonate-user": "role", "impersonate-group": [...entry.kubernetesGroups, "system:authenticated"] };
    Object.assign(headers, { authorization: east.endpoint.authorization, ...as });
  };
});
afterAll(() => account?.close());

test("connect makes no entry in a cluster that it cannot find, or that takes none", async () => {
  account.eks.name = "another";
  expect((await outboard("connect")).stderr).toMatch(
    /no EKS cluster prod in account 000000000000 and region us-east-1.*eksAccount/,
  );
  account.eks = { ...account.eks, name: "prod", accessConfig: { authenticationMode: "CONFIG_MAP" } };
  expect((await outboard("connect")).stderr).toContain("authenticationMode=API_AND_CONFIG_MAP");
  account.eks.accessConfig.authenticationMode = "API";
  expect(groups()).toEqual([]);
});

test("each function signs in as its own role, once connect has repaired the entries that were there", async () => {
  // With any entry that is new, connect would wait a minute before it judged the refusal.
  account.accessEntries.set(roleOf("watcher"), { kubernetesGroups: ["auditors"] });
  expect(await outboard("connect")).toMatchObject({ code: 0 });
  for (const entry of account.accessEntries.values()) entry.modifiedAt -= 3600;
  account.accessEntries.set(roleOf("pod-cidrs"), {
    kubernetesGroups: ["outboard:pod-cidrs"],
    isForAnEarlierRole: true,
    createdAt: 1e9,
  });
  expect(await outboard("connect")).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(
      /^east: the access entry of \S+podCidrs\S+ is refused, so it is made anew\neast: connected/,
    ),
  });
  expect(groups()).toEqual(["auditors,outboard:watcher", "outboard:clusters", "outboard:pod-cidrs"]);
  expect(JSON.stringify([...deployed.stack.parameters.values()])).not.toContain("Bearer");
  expect(await join(east, "a")).toEqual(["10.0.0.0/24"]);
});

test("for a cluster in another account it prints the commands, and calls no EKS", async () => {
  const file = `${deployed.file}.elsewhere`;
  writeFileSync(
    file,
    readFileSync(deployed.file, "utf8").replace("eks: prod", 'eks: prod\n    eksAccount: "111111111111"'),
  );
  account.calls = [];
  const { stdout } = await account.cli("connect", "--config", file);
  expect(stdout).toContain(
    `aws eks create-access-entry --region us-east-1 --cluster-name prod --principal-arn ${roleOf("watcher")} --kubernetes-groups outboard:watcher`,
  );
  expect(account.calls.filter(({ service }) => service === "eks")).toEqual([]);
});

test("disconnect deletes the entries", async () => {
  expect(await outboard("disconnect", "--cluster", "east", "--yes")).toMatchObject({ code: 0 });
  expect([groups(), (await new Credentials("outboard", deployed.stack.aws).read("east")).state]).toEqual([
    [],
    "disconnected",
  ]);
});

test("init knows an eksctl kubeconfig, and connect warns of one whose cluster has no eks key", async () => {
  const kubeconfig = `${east.kubeconfig}.eksctl`;
  writeFileSync(kubeconfig, readFileSync(east.kubeconfig, "utf8").replaceAll('"east"', '"prod.eu-west-1.eksctl.io"'));
  const file = `${world.dir}/init.yaml`;
  expect((await runCli(["init", "--kubeconfig", kubeconfig, "--config", file])).code).toBe(0);
  expect(parse(readFileSync(file, "utf8")).clusters).toMatchObject([
    { name: "prod", eks: "prod", region: "eu-west-1" },
  ]);

  world.configure({ clusters: [{ ...CLUSTER, eks: undefined, kubeconfig }] });
  expect((await outboard("connect")).stderr).toMatch(/this is an EKS cluster, but it has no eks key.*Add "eks: prod"/);
});
