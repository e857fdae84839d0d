// Keeps a Secret in step with secrets in Secrets Manager. Each sweep reads them again, and a failed read changes nothing.
import { customResource, defineController, readSecret, SECRETS } from "outboard-k8s/controller";
import * as z from "zod";

const PREFIX = "k8s";

export const EXTERNAL_SECRETS = customResource({
  apiVersion: "example.com/v1",
  kind: "ExternalSecret",
  plural: "externalsecrets",
  spec: z.object({
    data: z.record(
      z.string(),
      z.object({
        name: z
          .string()
          .regex(/^[\w/+=.@-]+$/)
          .describe(`Its name after ${PREFIX}/<cluster>/<namespace>/.`),
        jsonKey: z.string().optional().describe("For a secret that is a JSON object: the key to take."),
      }),
    ),
  }),
});

export default defineController({
  name: "externalSecrets",
  for: EXTERNAL_SECRETS,
  owns: [SECRETS],
  iam: ({ arn }) => [
    {
      actions: ["secretsmanager:GetSecretValue"],
      resources: [arn("secretsmanager", `secret:${PREFIX}/*`)],
      whyWildcard: "The secrets' names are not known in advance.",
    },
  ],

  async children({ metadata, spec }, context) {
    // The object gives only the end of the name, so a namespace can read nothing but its own secrets.
    const folder = `${PREFIX}/${context.cluster.name}/${metadata.namespace}`;
    const stringData: Record<string, string> = {};
    for (const [key, { name, jsonKey }] of Object.entries(spec.data))
      stringData[key] = await readSecret(context, { fromSecretsManager: `${folder}/${name}`, jsonKey });
    return [{ apiVersion: "v1", kind: "Secret", metadata: { name: metadata.name }, stringData }];
  },
});
