// Findings about one cluster: as a deployed function sees it, and as the operator does.

import { inCluster } from "../../infra/cluster/kubeconfig.ts";
import { CRDS, NAME } from "../../infra/cluster/manifests.ts";
import { POLICIES, POLICY_BINDINGS } from "../../infra/cluster/token-policy.ts";
import { isCurrent, WEBHOOK, WEBHOOKS } from "../../infra/cluster/webhook.ts";
import type { ClusterConfig } from "../../shared/config/schema.ts";
import { messageOf } from "../../shared/errors.ts";
import { hasRunOut } from "../../shared/fleet/credentials.ts";
import { profileIn } from "../../shared/fleet/description.ts";
import { readClusterUid } from "../../shared/fleet/marker.ts";
import { describeRights } from "../../shared/fleet/probe.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import { hasCode } from "../../shared/kube/errors.ts";
import type { Finding } from "../../shared/sdk/cli.ts";
import { diagnoseIn, probe } from "../functions.ts";
import { controllersIn } from "../queues.ts";
import { accessTo, knownAccessTo, type Target } from "../target.ts";
import type { Checkup } from "./checkup.ts";
import { checkedByControllers } from "./deployment.ts";
import { checkCanaryChildren, checkLeftovers } from "./leftovers.ts";
import { checkProblems } from "./problems.ts";

export async function* checkCluster(target: Target, cluster: ClusterConfig, checkup: Checkup): AsyncGenerator<Finding> {
  const [result, credential] = await Promise.all([
    checkup.attempt("the functions' access", () => probe(target, cluster.name), cluster.name),
    target.credentials.read(cluster.name),
  ]);
  // What such a cluster waits for is a finding already.
  if (credential.state === "disconnected" && cluster.joined && target.members.get(cluster.name)?.waiting) return;
  const isFromGit = credential.state === "connected" && credential.anchor;
  const connect = `${isFromGit ? "sync outboard manifests, and run " : ""}outboard connect --cluster ${cluster.name}${cluster.joined ? " --context CONTEXT" : ""}${isFromGit ? " --skip-install" : ""}`;
  if (hasRunOut(result?.expiring)) {
    const problem = `a token ran out at ${result?.expiring} without being renewed, and cannot renew itself any more`;
    yield { check: "tokens", problem, fix: `${connect}; nothing was deleted or released meanwhile` };
  } else if (result && result.state !== "reachable") {
    const fix = {
      disconnected: connect,
      unreachable: `check the API server and the way to it (vpc, server); for a refused credential, run ${connect}`,
      mismatched: `check the context; for a rebuilt cluster, run ${connect} --replace`,
    }[result.state];
    yield { check: "access", problem: `a deployed function finds it ${result.state}: ${result.reason}`, fix };
  } else if (result && result.denied.length > 0) {
    yield { check: "rbac", problem: `the functions may not ${describeRights(result.denied)}`, fix: connect };
  }
  if (credential.state !== "connected") return;
  yield* await checkProblems(target, cluster.name);
  if (result?.state === "reachable") yield* checkLeftovers(target, cluster, credential, result.controllers);
  if (credential.expiresAt && !credential.tokenSeconds && !hasRunOut(result?.expiring)) {
    const problem = `its tokens do not renew themselves, and stay valid until ${credential.expiresAt} even without this deployment`;
    yield { check: "tokens", problem, fix: connect };
  } else if (result?.expiring && !hasRunOut(result.expiring)) {
    const fix = `${connect}; outboard logs has the cause, under "could not renew the token"`;
    yield { check: "tokens", problem: `a token has not been renewed, and ends at ${result.expiring}`, fix };
  }
  const renews = Boolean(credential.tokenSeconds);

  const running = controllersIn(target, cluster.name);
  for (const name of result?.state === "reachable" && !target.local ? target.description.diagnosed : []) {
    if (!running.includes(name)) continue;
    yield* (await checkup.attempt(
      `what ${name} tries itself`,
      () => diagnoseIn(target, name, cluster.name),
      cluster.name,
    )) ?? [];
  }

  async function inspect(kube: KubeClient, uid: string): Promise<Finding[]> {
    if ((await readClusterUid(kube)) !== uid) throw new Error("the kubeconfig leads to another cluster");
    const findings: Finding[] = [];
    const profile = profileIn(target.description, cluster.name);
    for (const name of profile?.crds ?? []) {
      if (await kube.get(CRDS, { name })) continue;
      findings.push({ check: "crds", problem: `the CRD ${name} is not installed`, fix: connect });
    }
    for (const resource of renews ? [POLICIES, POLICY_BINDINGS] : []) {
      // An operator may be allowed to read less than this.
      const isThere = await kube
        .get(resource, { name: NAME })
        .catch((error: unknown) => hasCode(error, 403) || Promise.reject(error));
      const problem = `the ${resource.kind} ${NAME} is missing, so a stolen token could get itself a lasting one`;
      if (!isThere) findings.push({ check: "tokens", problem, fix: connect });
    }
    if (profile && cluster.events !== "watch") {
      const webhook = await kube.get(WEBHOOKS, WEBHOOK);
      const flaw = webhook
        ? !isCurrent(webhook, profile) && "sends other objects than the watches select"
        : "is missing";
      if (flaw) findings.push({ check: "webhook", problem: `its webhook configuration ${flaw}`, fix: connect });
    }
    return [
      ...findings,
      ...(await checkCanaryChildren(target, cluster, kube)),
      ...(await checkedByControllers(target, (plugin, context) => plugin.doctorCluster?.(context, cluster, kube))),
    ];
  }

  if ((!target.file || cluster.joined) && !knownAccessTo(target, cluster.name))
    return void checkup.skipped.push(`${cluster.name}: its CRDs and Nodes, which take --cluster and --context`);
  try {
    yield* await inCluster(accessTo(target, cluster.name), (kube) => inspect(kube, credential.uid));
  } catch (error) {
    const problem = `its CRDs and Nodes could not be checked from here: ${messageOf(error)}`;
    yield { check: "access", problem, fix: "check its kubeconfig and context" };
  }
}
