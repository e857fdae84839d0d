// Synthesis for tests, and templates with their intrinsics worked out.
import { execFile } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { App, Validations } from "aws-cdk-lib";
import { AwsSolutionsChecks } from "cdk-nag";
import { cfnLint } from "../../infra/toolchain/tools.mjs";

const root = mkdtempSync(join(tmpdir(), "outboard-synth-"));
process.once("exit", () => rmSync(root, { recursive: true, force: true }));

export function synth(build: (app: App) => unknown, { nag = false } = {}) {
  const app = new App({
    outdir: mkdtempSync(join(root, "out-")),
    context: { "@aws-cdk/core:defaultCrossStackReferences": "strong" },
    builtinCloudFormationValidation: false,
    stackTraces: false,
  });
  if (nag) Validations.of(app).addPlugins(new AwsSolutionsChecks(app));
  build(app);
  const assembly = app.synth();
  const stacks = assembly.stacksRecursively;
  const report = nag ? JSON.parse(readFileSync(join(assembly.directory, "validation-report.json"), "utf8")) : {};
  return {
    stacks,
    templates: Object.fromEntries(stacks.map((stack) => [stack.stackName, stack.template])),
    notes: stacks.flatMap(({ messages }) => messages.map(({ level, entry }) => `${level}: ${entry.data}`)),
    violations: report.pluginReports?.flatMap((plugin) => plugin.violations) ?? [],
  };
}

export const propertiesOf = (template, type: string) =>
  Object.values(template.Resources).flatMap(({ Type, Properties }) => (Type === `AWS::${type}` ? Properties : []));

/** cfn-lint's findings. W3005 is about a `DependsOn` that a `Ref` implies, which the CDK writes by itself. */
export function lint(files: string[], regions = ["us-east-1"]): Promise<string[]> {
  const [python, ...args] = cfnLint();
  return new Promise((resolve, reject) => {
    execFile(python, [...args, "-f", "json", "-i", "W3005", "-r", ...regions, "-t", ...files], (error, stdout) => {
      if (!stdout.startsWith("[")) return reject(error ?? new Error(stdout));
      resolve(
        JSON.parse(stdout).map(
          ({ Filename, Rule, Message, Location }) => `${Filename}: ${Rule.Id} ${Location.Path?.join(".")} ${Message}`,
        ),
      );
    });
  });
}

/** Gives resources, by logical id, the properties and the ARN that they would have. `imports` is by export name. */
export function deployedAs(template, { account, region }, imports = {}) {
  const pseudo = { Partition: "aws", Region: region, AccountId: account, URLSuffix: "amazonaws.com", StackId: "stack" };
  const arnOf = (id) => {
    const { Type, Properties = {} } = template.Resources[id];
    const service = Type.split("::")[1].toLowerCase();
    const { QueueName, FunctionName, RoleName = id, Path = "/", TopicName = id, Name } = Properties;
    if (Type === "AWS::IAM::Role") return `arn:aws:iam::${account}:role${Path}${resolve(RoleName)}`;
    const resource = {
      sqs: QueueName,
      lambda: `function:${FunctionName}`,
      sns: TopicName,
      kms: `key/${id}`,
      logs: `log-group:${id}:*`,
      events: Type.endsWith("Bus") ? `event-bus/${Name}` : `rule/${id}`,
    }[service];
    return `arn:aws:${service}:${region}:${account}:${resource ?? id}`;
  };
  function resolve(value) {
    if (Array.isArray(value)) return value.map(resolve);
    if (typeof value !== "object" || value === null) return value;
    const { Ref, "Fn::GetAtt": attribute, "Fn::Join": joined, "Fn::ImportValue": imported } = value;
    if (Ref)
      return template.Resources[Ref]?.Type === "AWS::SNS::Topic"
        ? arnOf(Ref)
        : (pseudo[Ref.replace("AWS::", "")] ?? Ref);
    if (attribute) return attribute[1] === "Arn" ? arnOf(attribute[0]) : attribute.join(".");
    if (joined) return resolve(joined[1]).join(joined[0]);
    if (imported) return imports[imported];
    return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, resolve(each)]));
  }
  const all = (type: string) =>
    Object.entries(template.Resources)
      .filter(([, { Type }]) => Type === `AWS::${type}`)
      .map(([id, { Properties }]) => ({ ...resolve(Properties), id, arn: arnOf(id) }));
  const outputs = Object.values(template.Outputs ?? {}).map(({ Export, Value }) => [Export?.Name, resolve(Value)]);
  const role = (arn: string) => {
    const found = all("IAM::Role").find((each) => each.arn === arn);
    const policies = ["IAM::Policy", "IAM::ManagedPolicy"].flatMap(all).filter(({ Roles }) => Roles.includes(found.id));
    return { ...found, statements: policies.flatMap(({ PolicyDocument }) => PolicyDocument.Statement) };
  };
  return { all, role, exports: Object.fromEntries(outputs) };
}
