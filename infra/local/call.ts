// One AWS request as the gateway sees it.

export interface Call {
  /** A function's name without the deployment's, such as `watcher`, or `operator`. */
  caller: string;
  /** As in an IAM action: `dynamodb`, `sqs`, `events`, `secretsmanager`, `lambda`, `ec2`, `sts`. */
  service: string;
  operation: string;
  /** The JSON body, or the form fields of a query API. */
  input: Record<string, unknown>;
  /** Of the credentials that it is signed with. */
  accessKey: string;
  region: string;
  /** Where the client would have sent it, if not to the local stack. */
  origin?: string | undefined;
  method: string;
  path: string;
  headers: Record<string, string>;
  body: string;
  /** The body, if it is not text. */
  bytes?: Buffer | undefined;
}

export interface Reply {
  status: number;
  headers?: Record<string, string>;
  body: string;
  bytes?: Buffer | undefined;
}

export type Service = (call: Call) => Promise<Reply> | Reply;

export const OPERATOR = "operator";
export const LOCAL_CREDENTIALS = { accessKeyId: "local", secretAccessKey: "local" };

export function json(value: object, status = 200): Reply {
  return { status, headers: { "content-type": "application/x-amz-json-1.0" }, body: JSON.stringify(value) };
}

const XML_SERVICES = [
  "ec2",
  "sts",
  "autoscaling",
  "iam",
  "sns",
  "elasticloadbalancing",
  "rds",
  "route53",
  "s3",
  "cloudformation",
];

/** An error in the protocol of the call's service. */
export function refusal({ service }: Pick<Call, "service">, code: string, message: string, status = 400): Reply {
  if (!XML_SERVICES.includes(service)) return json({ __type: code, message }, status);
  const error = `<Error><Code>${code}</Code><Message>${message.replace(/[<&]/g, " ")}</Message></Error>`;
  const body =
    { ec2: `<Response><Errors>${error}</Errors></Response>`, s3: error }[service] ??
    `<ErrorResponse>${error}</ErrorResponse>`;
  return { status, headers: { "content-type": "text/xml" }, body };
}

export function unmodelled(call: Call): Reply {
  return refusal(call, "UnknownOperationException", `the local stack does not model ${call.service}:${call.operation}`);
}

export const ACCOUNT = "000000000000";
