// Each identity may renew its own token. This policy keeps a stolen token from turning that into lasting access.
import { SYSTEM_NAMESPACE } from "../../shared/fleet/marker.ts";
import { resource } from "../../shared/kube/resources.ts";

const API_VERSION = "admissionregistration.k8s.io/v1";
export const POLICIES = resource(API_VERSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
export const POLICY_BINDINGS = resource(
  API_VERSION,
  "ValidatingAdmissionPolicyBinding",
  "validatingadmissionpolicybindings",
);

/** The Secrets that tokens are bound to: those that `connect` makes, and the two of the manifests. */
export const TOKEN_SECRET = "outboard-token-([0-9a-f]{16}|a|b)";

/**
 * Admission is not told which Secret the caller's token is bound to. But the server checks a UID if it is given one,
 * and a token reveals the UID of no Secret but its own.
 */
const IS_BOUND = [
  "has(object.spec.boundObjectRef)",
  "object.spec.boundObjectRef.?kind.orValue('') == 'Secret'",
  `object.spec.boundObjectRef.?name.orValue('').matches('^${TOKEN_SECRET}$')`,
  "object.spec.boundObjectRef.?uid.orValue('') != ''",
].join(" && ");

/** It names no identity, so it also holds one that has been removed and not yet pruned. */
const IS_RENEWAL = [
  `request.namespace == '${SYSTEM_NAMESPACE}'`,
  "request.name.startsWith('outboard-')",
  `request.userInfo.username == 'system:serviceaccount:${SYSTEM_NAMESPACE}:' + request.name`,
].join(" && ");

export function tokenPolicy(metadata: { name: string; labels: Record<string, string> }, seconds: number) {
  const requests = {
    apiGroups: [""],
    apiVersions: ["v1"],
    operations: ["CREATE"],
    resources: ["serviceaccounts/token"],
  };
  const spec = {
    failurePolicy: "Fail",
    // This field is applied as a whole, so without the server's defaults a GitOps tool would see it as changed.
    matchConstraints: {
      matchPolicy: "Equivalent",
      namespaceSelector: {},
      objectSelector: {},
      resourceRules: [{ ...requests, scope: "*" }],
    },
    matchConditions: [{ name: "renewal", expression: IS_RENEWAL }],
    validations: [
      {
        expression: `object.spec.expirationSeconds <= ${seconds}`,
        message: `a renewed token may last ${seconds} s at most`,
      },
      { expression: IS_BOUND, message: "a renewed token must be bound to the same Secret, by its name and UID" },
    ],
  };
  const binding = { policyName: metadata.name, validationActions: ["Deny"] };
  return [
    { apiVersion: API_VERSION, kind: POLICIES.kind, metadata, spec },
    { apiVersion: API_VERSION, kind: POLICY_BINDINGS.kind, metadata, spec: binding },
  ];
}
