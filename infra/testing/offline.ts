/** No SDK may find real credentials, real endpoints or a metadata service. */
export const OFFLINE_ENV = {
  AWS_ACCESS_KEY_ID: "local",
  AWS_SECRET_ACCESS_KEY: "local",
  AWS_REGION: "us-east-1",
  AWS_EC2_METADATA_DISABLED: "true",
  AWS_ENDPOINT_URL: "http://127.0.0.1:1",
  AWS_ENDPOINT_URL_EC2: "http://127.0.0.1:1",
  CDK_DISABLE_CLI_TELEMETRY: "true",
};
