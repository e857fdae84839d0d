import { expect, test } from "vitest";
import { eksContextOf } from "../../../infra/cluster/eks-context.ts";
import { Kubeconfig } from "../../../infra/cluster/kubeconfig/files.ts";

const SERVER = `https://${"0123456789ABCDEF".repeat(2)}.gr7.eu-west-1.eks.amazonaws.com`;
const ROLE = "arn:aws:iam::022222222222:role/admin";

function found({ name = "a", context = "a", server = "https://127.0.0.1", exec = "" }) {
  const [command, ...args] = exec.split(" ");
  const user = exec ? { exec: { apiVersion: "client.authentication.k8s.io/v1beta1", command, args } } : {};
  const content = {
    clusters: [{ name, cluster: { server } }],
    users: [{ name: "u", user }],
    contexts: [{ name: context, context: { cluster: name, user: "u" } }],
  };
  const eks = eksContextOf(new Kubeconfig([{ path: "config", content }], context));
  return eks && [eks.name, eks.region, eks.account].map((each) => each ?? "-").join(" ");
}

test.each([
  [
    {
      name: "arn:aws:eks:eu-west-1:011111111111:cluster/prod",
      exec: `aws eks get-token --cluster-name prod --role-arn ${ROLE}`,
    },
    "prod eu-west-1 011111111111",
  ],
  [{ name: "my_prod.us-gov-west-1.eksctl.io" }, "my_prod us-gov-west-1 -"],
  [{ context: "ana@example.com@prod.eu-west-1.eksctl.io" }, "prod eu-west-1 -"],
  [
    { exec: `aws-vault exec work -- aws --region=us-east-2 eks get-token --cluster-name=prod --role-arn ${ROLE}` },
    "prod us-east-2 022222222222",
  ],
  [{ server: SERVER, exec: `aws-iam-authenticator token -i prod -r ${ROLE}` }, "prod eu-west-1 022222222222"],
  [{ server: SERVER.replace("eks.amazonaws.com", "api.aws") }, "- eu-west-1 -"],
  [{ exec: "aws-iam-authenticator token -i kops.example.com" }, undefined],
  [{ exec: "aws eks get-token --cluster-id self-managed" }, undefined],
  [{ server: `${SERVER}.example.com` }, undefined],
  [{}, undefined],
])("%j is %s", (kubeconfig, expected) => expect(found(kubeconfig)).toBe(expected));
