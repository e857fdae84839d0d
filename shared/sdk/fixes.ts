import { hasCode } from "../kube/errors.ts";

const DEFAULT_FIX = "remove that cause; each sweep tries again, and outboard resync does so at once";

/** The way out of an error: its own `fix`, or what follows from its kind. */
export function fixFor(error: unknown): string {
  if (!(error instanceof Error)) return DEFAULT_FIX;
  if ("fix" in error && typeof error.fix === "string") return error.fix;
  if (hasCode(error, 400, 403, 422, 500) && /admission webhook|AdmissionPolicy|calling webhook/i.test(error.message)) {
    return "make that admission policy or webhook admit Outboard's request";
  }
  if (hasCode(error, 403) && / cannot \w+ resource /.test(error.message)) {
    return "run outboard connect; if that does not help, the controller's rbac has to declare the right";
  }
  if (hasCode(error, 403) && error.message.includes("attempting to grant RBAC permissions"))
    return 'give the controller the right to bind that role, as in rbac: [allow(CLUSTER_ROLES, ["bind"])], and connect again';
  if (hasCode(error, 422) && /field is immutable|cannot change roleRef/.test(error.message))
    return "undo that change; for a child, its kind in owns can have replace: true";
  if (/UnauthorizedOperation|AccessDenied/.test(`${error.name} ${error.message}`)) {
    return "allow that call in the controller's iam, or in the cluster's roleArn and its trust policy";
  }
  return error.cause instanceof Error ? fixFor(error.cause) : DEFAULT_FIX;
}
