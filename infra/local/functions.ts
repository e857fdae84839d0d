// Builds the template's functions, with the environment that Lambda would give them.
import { devNull } from "node:os";
import { LOCAL_CREDENTIALS } from "./call.ts";
import type { FunctionSpec } from "./function.ts";
import type { Template } from "./template.ts";

interface FunctionProperties {
  FunctionName: string;
  Code: { S3Key: string };
  Handler: string;
  Timeout: number;
  MemorySize: number;
  Role: string;
  Environment: { Variables: Record<string, string> };
}

const LOCAL_SERVICES = ["DYNAMODB", "SQS", "EVENTBRIDGE", "SSM"];

/**
 * No function gets the operator's credentials. `endpoints` are `AWS_ENDPOINT_URL` variables for the other services, and
 * without them every call is addressed to the gateway.
 */
export function functionSpecs(
  template: Template,
  endpointOf: (name: string) => string,
  endpoints: NodeJS.ProcessEnv = {},
) {
  return template.all<FunctionProperties>("AWS::Lambda::Function").map((properties): FunctionSpec => {
    const { FunctionName: name, Code, Handler, Timeout, MemorySize, Role, Environment } = properties;
    const gateway = endpointOf(name);
    const access = {
      AWS_ENDPOINT_URL: gateway,
      ...endpoints,
      ...Object.fromEntries(LOCAL_SERVICES.map((each) => [`AWS_ENDPOINT_URL_${each}`, gateway])),
      AWS_ACCESS_KEY_ID: LOCAL_CREDENTIALS.accessKeyId,
      AWS_SECRET_ACCESS_KEY: LOCAL_CREDENTIALS.secretAccessKey,
      AWS_EC2_METADATA_DISABLED: "true",
      AWS_CONFIG_FILE: devNull,
      AWS_SHARED_CREDENTIALS_FILE: devNull,
    };
    const { POWERTOOLS_LOG_LEVEL = "INFO" } = process.env;
    const runtime = { AWS_REGION: template.region, AWS_LAMBDA_FUNCTION_NAME: name, POWERTOOLS_LOG_LEVEL };
    return {
      name,
      dir: template.assetDir(Code.S3Key),
      handler: Handler,
      timeoutSeconds: Timeout,
      memorySize: MemorySize,
      environment: JSON.parse(JSON.stringify({ ...access, ...runtime, ...Environment.Variables })),
      role: Role,
      policy: template.policyOf(Role),
      gateway,
    };
  });
}
