import type { Command } from "commander";
import { describeDeployment } from "../../infra/cluster/describe.ts";
import { policyOf } from "../../shared/aws/policy.ts";
import { messageOf, UsageError } from "../../shared/errors.ts";
import type { Description } from "../../shared/fleet/description.ts";
import { resourceNames } from "../../shared/names.ts";
import { say, warn } from "../../shared/terminal.ts";
import { identityOf, regionOf } from "../aws-errors.ts";
import { deployedDescription } from "../functions.ts";
import { type Home, operatorRules } from "../operator-policy.ts";
import { pluginsOf, withoutCode } from "../plugins.ts";
import { explainingAws, locate, optionsOf, type TargetOptions } from "../target.ts";

/** Without white space. */
const MANAGED_POLICY_SIZE = 6144;
const PARTITIONS = { "cn-": "aws-cn", "us-gov-": "aws-us-gov", "eusc-": "aws-eusc" };
const FORMS = {
  account: [/^\d{12}$/, "the 12 digits of an AWS account"],
  region: [/^[a-z]{2,4}(-[a-z]+)+-\d+$/, "an AWS region such as eu-west-1"],
  key: [/^arn:[\w-]+:kms:[\w-]+:\d{12}:key\/[\w-]+$/, "the ARN of a KMS key, and not of an alias"],
} as const;

type Options = TargetOptions & { readOnly?: boolean } & Partial<Record<keyof typeof FORMS, string>>;

export function policy(program: Command): void {
  program
    .command("policy")
    .description("print the IAM policy that an operator needs")
    .option("--read-only", "only to look: no change, and no cluster's credential")
    .option("--account <id>", "the deployment's account; with a file, AWS is then not asked")
    .option("--region <region>", "the deployment's region, if not the environment's")
    .option("--key <arn>", "the deployment's KMS key, if the deployment is not asked")
    .action((_: unknown, command: Command) => run(optionsOf(command)));
}

async function run(options: Options): Promise<void> {
  for (const [flag, [pattern, what]] of Object.entries(FORMS)) {
    const given = options[flag as keyof typeof FORMS];
    if (given !== undefined && !pattern.test(given))
      throw new UsageError(`--${flag} must be ${what}, not ${JSON.stringify(given)}`);
  }
  const { file, ...located } = await locate(options);
  const tried = { ...located, aws: { region: options.region } };
  const { aws, name } = tried;
  const [home, description] = await explainingAws(tried, async (): Promise<[Home, Description]> => {
    const region = await regionOf(aws);
    const [, partition = "aws"] = Object.entries(PARTITIONS).find(([prefix]) => region.startsWith(prefix)) ?? [];
    const home = options.account ? { partition, region, account: options.account } : await identityOf(tried);
    if (file && options.account) return [home, describeDeployment(file)];
    const deployed = deployedDescription({ aws, names: resourceNames(name) });
    if (!file) return [home, await deployed];
    // Whoever asks for this policy may well have none of its rights yet.
    const keyArn = await deployed.then(
      (each) => each.keyArn,
      (error: unknown) =>
        void warn(`could not ask the deployment; if it has a KMS key, name that with --key: ${messageOf(error)}`),
    );
    return [home, { ...describeDeployment(file), keyArn }];
  });

  const { readOnly, full } = operatorRules({ ...description, keyArn: options.key ?? description.keyArn }, home);
  const declared = (await pluginsOf(file ?? {})).flatMap((plugin) => plugin.iam?.(file ?? description.config) ?? []);
  const document = policyOf(options.readOnly ? readOnly : [...full, ...declared]);
  say(JSON.stringify(document, undefined, 2));
  const unknown = options.readOnly ? [] : withoutCode({ description, file });
  if (unknown.length > 0)
    warn(`what the commands of ${unknown.join(", ")} need is left out, since no file names their code`);
  if (JSON.stringify(document).length > MANAGED_POLICY_SIZE)
    warn(
      `this is over a managed policy's ${MANAGED_POLICY_SIZE} characters, so divide its statements between policies`,
    );
}
