// Builds the template's functions, with the environment that Lambda would give them.
import { LOCAL_CREDENTIALS } from "./call.ts";
import type { FunctionSpec } from "./function.ts";
import type { Statement } from "./iam.ts";
import { lastName, type Template } from "./template.ts";

interface FunctionProperties {
  FunctionName: string;
  Code: { S3Key: string };
  Handler: string;
  Timeout: number;
  MemorySize: number;
  Role: string;
  Environment: { Variables: Record<string, string> };
}

const LOCAL_SERVICES = ["DYNAMODB", "SQS", "EVENTBRIDGE", "SECRETS_MANAGER", "SSM"];
/** Rights that no call beyond this machine uses. The last few are only there for Lambda to attach to a VPC. */
const STAYS_HERE =
  /^(dynamodb|sqs|events|secretsmanager|ssm|logs):|^ec2:(\w+NetworkInterfaces?|DescribeSubnets|\w+PrivateIpAddresses)$/;

/** With `emulatedEc2` every call goes to the gateway. Without, the other services are reached as the operator would. */
export function functionSpecs(template: Template, endpointOf: (name: string) => string, emulatedEc2: boolean) {
  const policies = ["AWS::IAM::Policy", "AWS::IAM::ManagedPolicy"].flatMap((type) =>
    template.all<{ Roles: string[]; PolicyDocument: { Statement: Statement[] } }>(type),
  );
  return template.all<FunctionProperties>("AWS::Lambda::Function").map((properties): FunctionSpec => {
    const { FunctionName: name, Code, Handler, Timeout, MemorySize, Role, Environment } = properties;
    const own = policies.filter(({ Roles }) => Roles.includes(lastName(Role)));
    const policy = own.flatMap(({ PolicyDocument }) => PolicyDocument.Statement);
    const granted = policy.filter(({ Effect, Resource }) => Effect === "Allow" && !String(Resource).endsWith("-eks"));
    const leavesTheMachine =
      !emulatedEc2 && granted.flatMap(({ Action }) => Action).some((action) => !STAYS_HERE.test(action));
    const endpoint = endpointOf(name);
    const access = leavesTheMachine
      ? { ...process.env, ...Object.fromEntries(LOCAL_SERVICES.map((each) => [`AWS_ENDPOINT_URL_${each}`, endpoint])) }
      : {
          AWS_ENDPOINT_URL: endpoint,
          AWS_ACCESS_KEY_ID: LOCAL_CREDENTIALS.accessKeyId,
          AWS_SECRET_ACCESS_KEY: LOCAL_CREDENTIALS.secretAccessKey,
          AWS_EC2_METADATA_DISABLED: "true",
        };
    const { POWERTOOLS_LOG_LEVEL = "INFO" } = process.env;
    const runtime = { AWS_REGION: template.region, AWS_LAMBDA_FUNCTION_NAME: name, POWERTOOLS_LOG_LEVEL };
    return {
      name,
      dir: template.assetDir(Code.S3Key),
      handler: Handler,
      timeoutSeconds: Timeout,
      memorySize: MemorySize,
      environment: { ...access, ...runtime, ...Environment.Variables },
      role: Role,
      policy,
    };
  });
}
