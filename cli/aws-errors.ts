// How an error from AWS reads: what failed, where that was tried, and the way out.
import { GetCallerIdentityCommand, STSClient } from "@aws-sdk/client-sts";
import { type AwsOptions, errorName, isThrottled, withDeadlines } from "../shared/aws/client.ts";
import { messageOf } from "../shared/errors.ts";

const NO_CREDENTIALS = /^(Credentials|Token)ProviderError$/;
const BAD_CREDENTIALS =
  /^(ExpiredToken|InvalidClientTokenId|UnrecognizedClient|InvalidSignature|SignatureDoesNotMatch|AuthFailure)/;

export const isMissing = (error: unknown) => /^(ResourceNotFoundException|QueueDoesNotExist)$/.test(errorName(error));
export const isDenied = (error: unknown) => /AccessDenied|UnauthorizedOperation/.test(errorName(error));
const lacksRegion = (error: unknown) => messageOf(error) === "Region is missing";

/** No other call would fare any better. */
export function isSignedOut(error: unknown): boolean {
  return lacksRegion(error) || NO_CREDENTIALS.test(errorName(error)) || BAD_CREDENTIALS.test(errorName(error));
}

function fromAws(error: unknown): Error | undefined {
  if (!(error instanceof Error)) return undefined;
  return "$metadata" in error || isSignedOut(error) ? error : fromAws(error.cause);
}

function fixFor(error: Error, name: string): string {
  if (lacksRegion(error)) return "set AWS_REGION, or give your profile a region";
  if (isSignedOut(error)) return "sign in, as with aws sso login, and set AWS_PROFILE to the deployment's account";
  if (isDenied(error)) return "get the rights that outboard policy prints, or set AWS_PROFILE to a role that has them";
  if (isMissing(error))
    return `deploy ${name} there, or set AWS_PROFILE and AWS_REGION to where it is; --deployment names another`;
  if (isThrottled(error)) return "run the command again in a moment";
  const { $metadata } = error as { $metadata?: { httpStatusCode?: number } };
  return $metadata?.httpStatusCode
    ? "run the command again, and then outboard doctor"
    : "check the region's name, and your way to AWS: the network, a proxy, AWS_ENDPOINT_URL";
}

export const regionOf = (aws: AwsOptions) => new STSClient(aws).config.region();

export async function identityOf({ aws }: { aws: AwsOptions }) {
  const { Arn } = await new STSClient(withDeadlines(aws)).send(new GetCallerIdentityCommand());
  const [, partition = "aws", , , account = ""] = Arn?.split(":") ?? [];
  return { partition, account, region: await regionOf(aws) };
}

export interface Tried {
  name: string;
  aws: AwsOptions;
  local: boolean;
}

/** Any other error's message is given as it is. */
export async function describeError(error: unknown, { name, aws, local }: Tried): Promise<string> {
  const cause = fromAws(error);
  if (!cause || local) return messageOf(error);
  const unknown = () => undefined;
  const region = await regionOf(aws).catch(unknown);
  const identity = isSignedOut(cause) ? undefined : await identityOf({ aws }).catch(unknown);
  const place = [
    identity ? `account ${identity.account}` : "an unknown account",
    region ? `region ${region}` : "no region",
    ...(process.env.AWS_PROFILE ? [`profile ${process.env.AWS_PROFILE}`] : []),
  ];
  return `${messageOf(error)}\n  tried: the deployment ${name} in ${place.join(", ")}\n  fix: ${fixFor(cause, name)}`;
}
