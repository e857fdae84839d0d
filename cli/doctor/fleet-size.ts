// The account's limits that a fleet meets as it grows. Lambda's are checked for a fleet of any size, elsewhere.
import { GetServiceSettingCommand, SSMClient } from "@aws-sdk/client-ssm";
import { withDeadlines } from "../../shared/aws/client.ts";
import { type Description, profileIn } from "../../shared/fleet/description.ts";
import { accountOf } from "../../shared/names.ts";
import type { Finding } from "../../shared/sdk/cli.ts";
import type { Target } from "../target.ts";
import type { Checkup } from "./checkup.ts";

/** Above this, the functions that are cold after a deployment read more parameters than the default 40 a second. */
export const LARGE_FLEET = 100;
export const THROUGHPUT_SETTING = "/ssm/parameter-store/high-throughput-enabled";
const FREE_PARAMETERS = 10_000;
/** Half of EC2's 20 a second, since others in the account share them. A cluster's sweeps make up to three. */
const EC2 = { describesPerSecond: 10, perCluster: 3 };

export function limitsOf(description: Description): { parameters: number; findings: Finding[] } {
  const { clusters, sweepInterval } = description.config;
  const identitiesOf = (name: string) => Object.keys(profileIn(description, name)?.rules ?? {}).length;
  const counts = clusters.map(({ name, joined }) => 1 + (joined ? 1 : 0) + identitiesOf(name));
  const most = Math.floor((EC2.describesPerSecond * sweepInterval) / EC2.perCluster);
  const places = Map.groupBy(
    clusters,
    ({ roleArn, region = description.region }) => `${accountOf(roleArn) ?? "the deployment's account"} in ${region}`,
  );
  const findings = [...places]
    .filter(([, together]) => together.length > most)
    .map(([place, { length }]) => ({
      check: "ec2",
      problem: `${place} has ${length} clusters, and the sweeps of more than ${most} may be throttled by EC2`,
      fix: "lengthen sweepInterval, or spread the clusters over more accounts",
    }));
  return { parameters: counts.reduce((sum, each) => sum + each, 0), findings };
}

export async function checkFleetSize({ aws, description }: Target, { findings, verified }: Checkup): Promise<void> {
  const { length } = description.config.clusters;
  if (length <= LARGE_FLEET) return;
  const { parameters, findings: found } = limitsOf(description);
  findings.push(...found);
  const beyond = parameters > FREE_PARAMETERS ? ", and the rest go into the advanced tier, which is billed" : "";
  verified.push({
    check: "parameters",
    detail: `the fleet has up to ${parameters} parameters; ${FREE_PARAMETERS} are free${beyond}`,
  });
  const command = new GetServiceSettingCommand({ SettingId: THROUGHPUT_SETTING });
  const { ServiceSetting } = await new SSMClient(withDeadlines(aws)).send(command);
  if (ServiceSetting?.SettingValue === "true") return;
  findings.push({
    check: "parameters",
    problem: `Parameter Store allows 40 reads a second, which slows the functions of ${length} clusters after a deployment`,
    fix: `aws ssm update-service-setting --setting-id ${THROUGHPUT_SETTING} --setting-value true`,
  });
}
