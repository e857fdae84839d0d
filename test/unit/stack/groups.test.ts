// What the stacks give to clusters that are not known at synthesis.
import { Stack } from "aws-cdk-lib";
import { beforeAll, expect, test } from "vitest";
import { OutboardAccess, OutboardRemote, OutboardStack, parseConfig } from "../../../infra/index.ts";
import { DEPLOYMENT_TAG, sessionNameOf } from "../../../shared/names.ts";
import { isAllowed } from "../../support/iam.ts";
import { deployedAs, synth } from "../../support/synth.ts";

const [home, away] = ["111111111111", "222222222222"].map((account) => ({ account, region: "us-east-1" }));
const ROLE = `arn:aws:iam::${away.account}:role/outboard`;
const groups = [{ name: "prod", selector: "env=prod", accounts: ["self", ROLE], drain: {} }];
const config = parseConfig({ groups, discovery: { eks: { tag: "fleet=main" } } }, "outboard.yaml");
let [stack, remote, result] = [];

beforeAll(() => {
  const build = (app) => {
    new OutboardStack(app, { config, env: home });
    const other = new Stack(app, "remote", { env: away });
    new OutboardRemote(other, "Outboard", { config, account: ROLE, home });
    new OutboardAccess(other, "Access", { clusterName: "shop", roleArns: { clusters: ROLE, podCidrs: `${ROLE}2` } });
  };
  result = synth(build, { nag: true });
  [stack, remote] = [deployedAs(result.templates.outboard, home), deployedAs(result.templates.remote, away)];
});

function may(name, action, resource, context = {}) {
  const { Role, arn } = stack.all("Lambda::Function").find(({ FunctionName }) => FunctionName === `outboard-${name}`);
  const { statements } = stack.role(Role);
  const own = { "lambda:SourceFunctionArn": arn, [`aws:PrincipalTag/${DEPLOYMENT_TAG}`]: "outboard", ...context };
  const resourceStatements = resource === ROLE ? remote.role(ROLE).AssumeRolePolicyDocument.Statement : undefined;
  return isAllowed({ principal: Role, statements, action, resource, context: own, resourceStatements });
}

test("cdk-nag has no objection", () => {
  expect(result.violations).toEqual([]);
});

test("only the clusters function can change a member, and no function can let itself into a cluster", async () => {
  const [ssm, table] = ["ssm", "dynamodb"].map((service) => `arn:aws:${service}:us-east-1:${home.account}`);
  const rights = (name) =>
    Promise.all([
      may(name, "ssm:PutParameter", `${ssm}:parameter/outboard/outboard/members/west`),
      may(name, "dynamodb:PutItem", `${table}:table/outboard`, { "dynamodb:LeadingKeys": ["roster"] }),
      may(name, "eks:CreateAccessEntry", `arn:aws:eks:us-east-1:${home.account}:cluster/shop`),
    ]);
  expect(await rights("clusters")).toEqual([true, true, false]);
  for (const name of ["drain", "watcher"]) expect(await rights(name)).toEqual([false, false, false]);
});

test("the other account's role lets the clusters function, and no other, search EKS", async () => {
  const { statements } = remote.role(ROLE);
  const searches = async (name) => {
    const session = sessionNameOf(name);
    const context = { "aws:userid": `AROAEXAMPLE:${session}` };
    return [
      await may(name, "sts:AssumeRole", ROLE, { "sts:RoleSessionName": session }),
      await isAllowed({ principal: ROLE, statements, action: "eks:ListClusters", resource: "*", context }),
    ];
  };
  expect([await searches("clusters"), await searches("drain")]).toEqual([
    [true, true],
    [true, false],
  ]);
});

test("the owner's construct puts each role in its identity's group", () => {
  expect(remote.all("EKS::AccessEntry")).toMatchObject([
    { ClusterName: "shop", PrincipalArn: ROLE, KubernetesGroups: ["outboard:clusters"] },
    { PrincipalArn: `${ROLE}2`, KubernetesGroups: ["outboard:pod-cidrs"] },
  ]);
});
