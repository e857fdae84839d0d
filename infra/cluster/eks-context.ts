// Tells an EKS cluster from its kubeconfig, whichever tool wrote that.
import type { Kubeconfig } from "./kubeconfig/files.ts";
import { clusterSchema, type Exec, userSchema } from "./kubeconfig/schema.ts";

/** What the kubeconfig gives away. */
export interface EksContext {
  name: string | undefined;
  region: string | undefined;
  account: string | undefined;
}

const REGION = "[a-z]{2,4}(?:-[a-z]+)+-\\d+";
const ARN = new RegExp(`^arn:[\\w-]+:eks:(?<region>${REGION}):(?<account>\\d{12}):cluster/(?<name>[\\w-]+)$`);
const EKSCTL = new RegExp(`(?:^|@)(?<name>[\\w-]+)\\.(?<region>${REGION})\\.eksctl\\.io$`);
const SERVER = new RegExp(
  `^[0-9a-f]{32}\\.\\w+\\.(?<region>${REGION})\\.(eks\\.amazonaws\\.com(\\.cn)?|api\\.aws|api\\.amazonwebservices\\.com\\.cn)$`,
);

const hostOf = (server: string | undefined) => URL.parse(server ?? "")?.hostname ?? "";

export const isEksServer = (server: string) => SERVER.test(hostOf(server));

export function eksContextOf(kubeconfig: Kubeconfig): EksContext | undefined {
  const cluster = kubeconfig.cluster();
  const names = [cluster.name, kubeconfig.context.name];
  const { exec } = kubeconfig.user()?.parse(userSchema) ?? {};
  const signs = [
    ...[ARN, EKSCTL].flatMap((pattern) => names.map((name) => pattern.exec(name)?.groups)),
    SERVER.exec(hostOf(cluster.parse(clusterSchema).server))?.groups,
  ].filter((groups) => groups !== undefined);
  // Self-managed clusters use aws-iam-authenticator too, and name their cluster by --cluster-id, so that proves nothing.
  const asksEks = exec?.args.includes("get-token") && exec.args.includes("eks") && flagOf(exec, "--cluster-name");
  if (signs.length === 0 && !asksEks) return undefined;
  const first = (field: string) => signs.map((groups) => groups[field]).find(Boolean);
  const variable = exec?.env.find(({ name }) => /^AWS_(DEFAULT_)?REGION$/.test(name))?.value;
  return {
    name: flagOf(exec, "--cluster-name") ?? first("name") ?? flagOf(exec, "--cluster-id", "-i"),
    region: first("region") ?? flagOf(exec, "--region") ?? variable,
    account:
      first("account") ?? /^arn:[\w-]+:iam::(\d{12}):/.exec(flagOf(exec, "--role-arn", "--role", "-r") ?? "")?.[1],
  };
}

function flagOf(exec: Exec | undefined, ...flags: string[]): string | undefined {
  const args = exec?.args.flatMap((arg) => (arg.startsWith("--") ? arg.split(/=(.*)/s, 2) : arg)) ?? [];
  return args.find((_, i) => flags.includes(args[i - 1] ?? ""));
}
