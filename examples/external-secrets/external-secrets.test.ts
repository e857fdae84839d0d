import { SECRETS } from "outboard-k8s/controller";
import { awsError, startSimulation } from "outboard-k8s/testing";
import { expect, test } from "vitest";
import { EXTERNAL_SECRETS } from "./external-secrets.ts";

test("a namespace gets its own secrets, follows their rotation, and keeps them through a failed read", async () => {
  const stored: Record<string, string> = { "k8s/east/default/db": '{"password":"first"}' };
  const simulation = await startSimulation({
    controllers: [new URL("./external-secrets.ts", import.meta.url)],
    clusters: [{ name: "east", externalSecrets: {} }],
    sweepInterval: "5m",
  });
  simulation.intercept = (call, forward) => {
    if (call.service !== "secretsmanager") return forward(call);
    const SecretString = stored[String(call.input.SecretId)];
    if (!SecretString) throw awsError("ResourceNotFoundException", "no such secret");
    return { SecretString };
  };
  const { kube } = simulation.cluster("east");
  async function passwordsAfter(minutes: number) {
    await simulation.run(minutes * 60_000);
    return (await kube.list(SECRETS)).map(
      ({ metadata, data }) => `${metadata.namespace} ${atob(data?.password ?? "")}`,
    );
  }

  const spec = { data: { password: { name: "db", jsonKey: "password" } } };
  for (const namespace of ["default", "kube-system"])
    await kube.create(EXTERNAL_SECRETS, { metadata: { namespace, name: "db" }, spec });
  expect(await passwordsAfter(1)).toEqual(["default first"]);

  stored["k8s/east/default/db"] = '{"password":"second"}';
  expect(await passwordsAfter(5)).toEqual(["default second"]);

  delete stored["k8s/east/default/db"];
  expect(await passwordsAfter(5)).toEqual(["default second"]);
});
