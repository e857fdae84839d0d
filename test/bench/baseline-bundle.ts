// The least that a function which talks to DynamoDB and reads a kubeconfig would load.
export { DynamoDBClient } from "@aws-sdk/client-dynamodb";
export { KubeConfig } from "@kubernetes/client-node/dist/config.js";
