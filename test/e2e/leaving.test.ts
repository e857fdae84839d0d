// Tokens, leaving and a canary, on real API servers.
import { createPrivateKey, sign } from "node:crypto";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { withKube } from "../../infra/cluster/kubeconfig.ts";
import { Credentials } from "../../shared/fleet/credentials.ts";
import { claimsOf, serviceAccountOf } from "../../shared/fleet/token.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east", "west"]);
const DAY = 86_400;

/** The same token as if the server had issued it that many days ago. */
function aged({ keyFile }, authorization, days) {
  const [header, payload] = authorization.slice("Bearer ".length).split(".");
  const claims = JSON.parse(Buffer.from(payload, "base64url"));
  for (const field of ["iat", "nbf", "exp"]) claims[field] -= days * DAY;
  const signed = `${header}.${Buffer.from(JSON.stringify(claims)).toString("base64url")}`;
  const key = createPrivateKey(readFileSync(join(dirname(keyFile), "sa.key")));
  return `Bearer ${signed}.${sign("sha256", Buffer.from(signed), { key, dsaEncoding: "ieee-p1363" }).toString("base64url")}`;
}

test("a function renews its own token, within the limits of the admission policy", async () => {
  const { east } = world.clusters;
  const deployed = await world.deploy({ clusters: [{ name: "east" }] });
  const credentials = new Credentials("outboard", deployed.stack.aws);
  const current = async () => (await credentials.readAll("east")).proofs.clusters.authorization;
  const [first, credential] = [await current(), await credentials.read("east")];
  const { secret } = claimsOf(first);
  const age = async (days) => {
    await credentials.write("east", credential, { clusters: { authorization: aged(east, first, days) } });
    await deployed.stack.functions.get("clusters").kill();
  };

  const other = JSON.parse(await east.kubectl(["create", "secret", "generic", "outboard-token-b", "-n", "kube-system", "-o", "json"]));
  const ask = (spec, account = serviceAccountOf("clusters").name) =>
    withKube({ ...east.endpoint, authorization: first }, (kube) =>
      kube.request({ method: "POST", path: `/api/v1/namespaces/kube-system/serviceaccounts/${account}/token`, body: { spec } }),
    ).then(() => "issued", ({ message }) => message);
  const boundTo = (ref) => ({ expirationSeconds: 30 * DAY, boundObjectRef: { apiVersion: "v1", kind: "Secret", ...ref } });
  await expect.poll(() => ask({ ...boundTo(secret), expirationSeconds: 30 * DAY + 1 })).toMatch(/may last 2592000 s at most/);
  for (const spec of [{}, boundTo({ name: "outboard-token-b" }), boundTo({ name: "outboard-token-b", uid: "" })])
    expect(await ask(spec)).toMatch(/must be bound to the same Secret/);
  const wrongUid = await ask(boundTo({ name: "outboard-token-b", uid: secret.uid }));
  expect([wrongUid.includes("does not match"), wrongUid.includes(other.metadata.uid)]).toEqual([true, false]);
  expect(await ask(boundTo(secret), "outboard-watcher")).toMatch(/403/);
  await east.kubectl(["delete", "secret", "outboard-token-b", "-n", "kube-system"]);

  await age(11);
  await deployed.sweep();
  const renewed = claimsOf(await current());
  expect([renewed.secret, renewed.expiresAt - renewed.issuedAt]).toEqual([secret, 30_000 * DAY]);
  expect(renewed.issuedAt).toBeGreaterThanOrEqual(claimsOf(first).issuedAt);

  await age(31);
  await east.kubectl(["delete", "validatingadmissionpolicybinding", "outboard"]);
  expect(await deployed.findings()).toEqual([
    expect.stringMatching(/^tokens east a token ran out at /),
    expect.stringMatching(/^tokens east the ValidatingAdmissionPolicyBinding outboard is missing/),
  ]);
  expect(await deployed.cli("connect")).toMatchObject({ code: 0, stderr: "" });
  expect(await east.kubectl(["get", "secrets", "-n", "kube-system", "-o", "name"])).not.toContain(secret.name);
});
