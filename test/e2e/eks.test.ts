// EKS cannot run here. Its token review is played by the proxy, which checks the signature as STS would.
import { createHash, createHmac } from "node:crypto";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { expect, onTestFinished, test, vi } from "vitest";
import { eksAccessOf, setAccessEntry } from "../../cli/eks.ts";
import { listen } from "../../infra/local/processes.ts";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { Credentials } from "../../shared/fleet/credentials.ts";
import { resourceNames } from "../../shared/names.ts";
import { join } from "../support/ipam.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east"]);
const ROLE = "arn:aws:iam::000000000000:role/outboard-us-east-1-eks";

function isSignedFor(cluster, authorization) {
  const url = URL.parse(Buffer.from(authorization.replace("Bearer k8s-aws-v1.", ""), "base64url").toString());
  if (url?.host !== "sts.eu-west-1.amazonaws.com" || url.searchParams.get("Action") !== "GetCallerIdentity")
    return false;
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
  return signed.toString("hex") === signature && query["X-Amz-Security-Token"] === "session/token+";
}

test("functions sign in to an EKS cluster with an IAM token, and have their rights through its group", async () => {
  const { east } = world.clusters;
  const assumed = [];
  const intercept = (call, forward) => {
    if (call.service !== "sts") return forward(call);
    assumed.push(call.input.RoleArn);
    const keys =
      "<AccessKeyId>session</AccessKeyId><SecretAccessKey>session-secret</SecretAccessKey><SessionToken>session/token+</SessionToken>";
    return {
      status: 200,
      body: `<AssumeRoleResponse><AssumeRoleResult><Credentials>${keys}</Credentials></AssumeRoleResult></AssumeRoleResponse>`,
    };
  };
  const deployed = await world.deploy(
    { clusters: [{ name: "east", eks: "prod", podCidrs: { clusterCidrs: "10.0.0.0/16" } }] },
    { intercept },
  );
  await deployed.idle();

  const { authorization: admin } = east.endpoint;
  east.proxy.fault = ({ headers }) => {
    if (!isSignedFor("prod", headers.authorization)) return kubeStatus(401, "Unauthorized");
    Object.assign(headers, { authorization: admin, "impersonate-user": "role", "impersonate-group": "outboard" });
  };
  const credentials = new Credentials("outboard", deployed.stack.aws);
  const { uid, endpoint } = await credentials.read("east");
  const eks = { cluster: "prod", region: "eu-west-1", roleArn: ROLE };
  await credentials.write("east", {
    state: "connected",
    uid,
    endpoint: { ...endpoint, authorization: undefined },
    eks,
  });
  east.proxy.cutWatches();
  expect(await join(east, "a")).toEqual(["10.0.0.0/24"]);
  expect(new Set(assumed)).toEqual(new Set([ROLE]));
});

test("the access entry is made for that role and group, and only described for another account", async () => {
  const requests = [];
  const server = createServer(async (request, response) => {
    const identity =
      "<GetCallerIdentityResult><Arn>arn:aws:iam::000000000000:user/operator</Arn></GetCallerIdentityResult>";
    if (request.url === "/") return response.end(`<GetCallerIdentityResponse>${identity}</GetCallerIdentityResponse>`);
    requests.push([request.method, request.url, await json(request)]);
    response.writeHead(409, { "x-amzn-errortype": "ResourceInUseException" }).end("{}");
  });
  onTestFinished(() => server.close().closeAllConnections());
  const target = { aws: { endpoint: `http://127.0.0.1:${await listen(server)}` }, names: resourceNames("outboard") };
  const cluster = { name: "east", eks: "prod", region: "eu-west-1" };
  const access = await eksAccessOf(target, cluster);
  await setAccessEntry(target, cluster, access, true);
  using printed = vi.spyOn(console, "log").mockImplementation(() => {});
  await setAccessEntry(target, { ...cluster, roleArn: "arn:aws:iam::111111111111:role/remote" }, access, true);
  expect(requests).toMatchObject([
    ["POST", "/clusters/prod/access-entries", { principalArn: ROLE, kubernetesGroups: ["outboard"] }],
  ]);
  expect(printed.mock.lastCall[0]).toContain(
    `create-access-entry --region eu-west-1 --cluster-name prod --principal-arn ${ROLE}`,
  );
});
